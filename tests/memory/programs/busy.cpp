// Forks and spawns while its threads allocate, throw and load a library, and exits under them.
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <string>
#include <thread>
#include <vector>

extern char **environ;

void keep_busy() {
    for (;;) {
        std::vector<std::string> texts;
        for (int size = 0; size < 40; size++)
            texts.emplace_back(size * 4000, 'x');
        try {
            texts.at(texts.size());
        } catch (std::exception &) {
            dlclose(dlopen("libanl.so.1", RTLD_NOW));
        }
        usleep(1000);
    }
}

void in_child() { _exit(std::string(100000, 'y')[5] != 'y'); }

int main() {
    alarm(120);
    for (int index = 0; index < 4; index++)
        std::thread(keep_busy).detach();
    char name[] = "true", *words[] = {name, nullptr};
    for (int round = 0; round < 10; round++) {
        pid_t child = fork();
        int forked, spawned;
        if (!child)
            in_child();
        waitpid(child, &forked, 0);
        posix_spawnp(&child, name, nullptr, nullptr, words, environ);
        if (waitpid(child, &spawned, 0) < 0 || forked || spawned)
            return 1;
    }
    _exit(0);
}
