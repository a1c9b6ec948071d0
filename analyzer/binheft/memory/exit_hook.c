/* Where there is no tracing, this is preloaded to stop the program at its exit, to be read. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((destructor)) static void stop_to_be_read(void) {
    /* Only the supervisor would notice and continue us. */
    const char *parent = getenv("BINHEFT_SUPERVISOR");
    if (parent && atoi(parent) == getppid())
        raise(SIGSTOP);
}

#ifdef __APPLE__
/* A child built for another processor could not start with this library. */
__attribute__((constructor)) static void keep_from_children(void) {
    unsetenv("DYLD_INSERT_LIBRARIES");
}
#endif
