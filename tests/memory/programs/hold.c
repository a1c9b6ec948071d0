/* hold STEP... obtains, keeps and gives back memory in known amounts, a step at a time. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MIB = 1 << 20, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS, BOTH = PROT_READ | PROT_WRITE };

void *volatile kept;

void *xmalloc(size_t size) { return kept = malloc(size); }

void churn(void) {
    for (int round = 0; round < 20000; round++)
        free(xmalloc(1000));
}

void hoard(void) {
    for (int round = 0; round < 2000; round++)
        memset(xmalloc(1000), 1, 1000);
}

void borrow(void) { free(memset(xmalloc(3 * MIB), 1, 3 * MIB)); }

void lazy(void) { memset(xmalloc(16 * MIB), 1, MIB); }

void arena(void) {
    volatile char *start = mmap(NULL, 64 * MIB, BOTH, ANONYMOUS, -1, 0);
    memset((char *)start, 1, 5 * MIB);
    for (size_t at = 5 * MIB; at < 9 * MIB; at += 4096)
        start[at];
    munmap((char *)start + MIB, MIB);
}

void scratch(void) { munmap(memset(mmap(NULL, 6 * MIB, BOTH, ANONYMOUS, -1, 0), 1, 6 * MIB), 6 * MIB); }

void grow(void) {
    void *start = mmap(NULL, MIB, BOTH, ANONYMOUS, -1, 0);
    memset(mremap(start, MIB, 2 * MIB, MREMAP_MAYMOVE), 1, 2 * MIB);
}

void replace(void) {
    void *start = mmap(NULL, 8 * MIB, BOTH, ANONYMOUS | MAP_POPULATE, -1, 0);
    mmap(start, 8 * MIB, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0);
}

void cut(void) {
    int file = memfd_create("cut", 0);
    if (!ftruncate(file, 8 * MIB))
        memset(mmap(NULL, 8 * MIB, BOTH, MAP_SHARED, file, 0), 1, 8 * MIB);
    if (ftruncate(file, 0))
        abort();
}

void descend(int depth) {
    volatile char frame[depth + 1];
    depth ? descend(depth - 1) : (void)xmalloc(7777);
    frame[0] = 0;
}

void handle(int number) { xmalloc(5555); }
void interrupted(void) { signal(SIGUSR1, handle), raise(SIGUSR1), kept = NULL; }
void *in_thread(void *unused) { return xmalloc(4444), NULL; }

void *use_stack(void *barrier) {
    char frame[MIB];
    kept = memset(frame, 1, MIB);
    pthread_barrier_wait(barrier);
    return sleep(120), NULL;
}

void start_worker(void) {
    static pthread_barrier_t barrier;
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_create(&thread, NULL, use_stack, &barrier);
    pthread_barrier_wait(&barrier);
}

void confined(void) {
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0});
    hoard();
}

int main(int count, char **words) {
    char *nothing[] = {NULL};
    pthread_t thread;
    for (int at = 1; at < count; at++) {
#define IS(step) (!strcmp(words[at], step))
#define STEP(name) if (IS(#name)) name()
        STEP(churn); STEP(hoard); STEP(borrow); STEP(lazy); STEP(arena); STEP(scratch);
        STEP(grow); STEP(replace); STEP(cut); STEP(interrupted); STEP(start_worker);
        STEP(confined);
        if (IS("descend"))
            descend(100);
        if (IS("thread"))
            pthread_create(&thread, NULL, in_thread, NULL), pthread_join(thread, NULL);
        if (IS("child")) { /* It takes the next step alone, and exits. */
            if (!fork())
                count = at + 2;
            else
                wait(NULL), at++;
        }
        if (IS("again") || IS("clean")) {
            char **variables = IS("clean") ? nothing : environ;
            words[at] = words[0];
            execve(words[0], words + at, variables);
        }
        if (IS("serve") && write(1, "ready\n", 6))
            sleep(120);
    }
}
