/* windows KIB [crash | hang | break | close | serve | TEXT]: dirties that much memory, then misbehaves or prints. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

int main(int count, char **words) {
    size_t size = (size_t)atol(words[1]) * 1024;
    volatile char *block = VirtualAlloc(NULL, size + 1, MEM_COMMIT, PAGE_READWRITE);
    for (size_t at = 0; at < size; at += 512)
        block[at] = 1;
    if (count > 2 && !strcmp(words[2], "crash"))
        *(volatile int *)8 = 1;
    if (count > 2 && !strcmp(words[2], "serve") && puts("ready") >= 0 && !fflush(stdout))
        Sleep(120 * 1000);
    if (count > 2 && !strcmp(words[2], "hang"))
        Sleep(120 * 1000);
    if (count > 2 && !strcmp(words[2], "break"))
        __debugbreak();
    if (count > 2 && !strcmp(words[2], "close")) {
        HANDLE event = CreateEventW(NULL, FALSE, FALSE, NULL);
        CloseHandle(event);
        CloseHandle(event);
    }
    if (count > 2)
        puts(words[2]);
    return 0;
}
