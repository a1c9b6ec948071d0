/* Loads a library, and perhaps calls a function of it. Stops itself to be read after each step. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static int refuse(void) {
    const char *reason = dlerror();
    fprintf(stderr, "%s\n", reason ? reason : "the function's address is null");
    return 125;
}

int main(int count, char **arguments) {
    /* Touch the loader's own code now, so that its pages are not charged to the library. */
    dlopen("/", RTLD_NOW);
    dlerror();
    raise(SIGSTOP);

    void *library = dlopen(arguments[1], RTLD_NOW);
    if (!library)
        return refuse();
    raise(SIGSTOP);

    if (count > 2) {
        void (*function)(void) = (void (*)(void))dlsym(library, arguments[2]);
        if (!function)
            return refuse();
        function();
        fflush(NULL);
        raise(SIGSTOP);
    }
    /* Destructors would free what the library holds before it is counted. */
    _exit(0);
}
