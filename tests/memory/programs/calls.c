/* calls STEP... calls the function of each step's name in a way of its own. `never` is not called. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

volatile int sink;
static sigjmp_buf recovery;

#define FUNCTION(name) void name(void) { sink += __LINE__; }
FUNCTION(never)
FUNCTION(plain)
FUNCTION(in_thread)
FUNCTION(in_child)
FUNCTION(after_exec)
FUNCTION(in_handler)
FUNCTION(after_line)

__attribute__((cold)) void first_mishap(void) { sink++; }
__attribute__((cold)) void second_mishap(void) { sink--; }

/* gcc moves both branches to split.cold, and jumps into the middle of that for one of them. */
void split(int mishap) {
    if (mishap == 1)
        first_mishap(), sink += 3;
    sink *= 5;
    if (mishap == 2)
        second_mishap(), sink += 7;
    sink *= 9;
}

__attribute__((naked)) void invalid(void) { __asm__("ud2"); }
void *start(void *barrier) { return pthread_barrier_wait(barrier), in_thread(), NULL; }
void count_trap(int number) { in_handler(); }
void recover(int number) { in_handler(), siglongjmp(recovery, 1); }
void finish(int number) { after_line(), _exit(0); }

int main(int count, char **words) {
    alarm(120);
    for (int at = 1; at < count; at++) {
#define IS(step) (!strcmp(words[at], step))
        if (IS("plain"))
            plain();
        if (IS("split"))
            split(atoi(words[++at]));
        if (IS("threads")) {
            pthread_t threads[8];
            pthread_barrier_t barrier;
            pthread_barrier_init(&barrier, NULL, 8);
            for (int index = 0; index < 8; index++)
                pthread_create(&threads[index], NULL, start, &barrier);
            for (int index = 0; index < 8; index++)
                pthread_join(threads[index], NULL);
        }
        if (IS("fork")) {
            int status;
            if (!fork())
                in_child(), plain(), _exit(0);
            if (wait(&status) < 0 || status)
                return 1;
            plain();
        }
        if (IS("exec"))
            execle(words[0], words[0], "executed", NULL, (char *[]){NULL});
        if (IS("executed"))
            after_exec();
        if (IS("open")) {
            void *library = dlopen(words[++at], RTLD_LAZY);
            ((void (*)(void))dlsym(library, words[++at]))();
            dlclose(library);
        }
        if (IS("trap")) {
            signal(SIGTRAP, count_trap);
            __asm__ volatile("int3; int3");
            raise(SIGTRAP);
        }
        for (volatile int round = 0; round < 2 && (IS("invalid") || IS("fault")); round++) {
            signal(SIGILL, recover), signal(SIGSEGV, recover);
            if (!sigsetjmp(recovery, 1))
                IS("invalid") ? invalid() : (void)(*(volatile int *)8 = 1);
        }
        if (IS("trace"))
            ptrace(PTRACE_TRACEME, 0, 0, 0);
        if (IS("check") && *(volatile unsigned char *)never != *(volatile unsigned char *)plain)
            return 4;
        if (IS("serve")) {
            signal(SIGTERM, finish);
            puts("ready");
            pause();
        }
    }
}
