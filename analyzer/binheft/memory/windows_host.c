/* Measures a DLL on Windows, and also a program under wine:

       windows_host REPORT run COMMAND_LINE
       windows_host REPORT load LIBRARY [FUNCTION]

   Each line of REPORT is a word, then seconds, CPU seconds, working set, its peak, private bytes
   and a status. The host ends, with all that it started, when its standard input closes. */
#define PSAPI_VERSION 2 /* Its functions are then in kernel32. */
#include <windows.h>

#include <io.h>
#include <psapi.h>
#include <stdio.h>

enum { MAX_PROCESSES = 1024 };
enum { HALT = 0xF4 }; /* It faults, and leaves the thread at the instruction. */

static FILE *report;
static HANDLE job, watching;
static LARGE_INTEGER origin;
static HANDLE processes[MAX_PROCESSES];
static DWORD process_ids[MAX_PROCESSES];
static BOOL greeted[MAX_PROCESSES];
static int process_count;
static double exited_cpu;

static double elapsed(void) {
    LARGE_INTEGER now, frequency;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&frequency);
    return (double)(now.QuadPart - origin.QuadPart) / (double)frequency.QuadPart;
}

static double cpu_seconds(HANDLE process) {
    FILETIME created, exited, kernel, user;
    if (!GetProcessTimes(process, &created, &exited, &kernel, &user))
        return 0;
    double high = (double)kernel.dwHighDateTime + user.dwHighDateTime;
    return (high * 4294967296.0 + kernel.dwLowDateTime + user.dwLowDateTime) / 1e7;
}

static void record(const char *word, DWORD status) {
    double seconds = elapsed(), cpu = exited_cpu, working = 0, peak = 0, private_bytes = 0;
    for (int at = 0; at < process_count; at++) {
        PROCESS_MEMORY_COUNTERS counters;
        if (!GetProcessMemoryInfo(processes[at], &counters, sizeof counters))
            continue;
        cpu += cpu_seconds(processes[at]);
        working += counters.WorkingSetSize;
        /* The same figure as PrivateUsage, which wine leaves at zero. */
        private_bytes += counters.PagefileUsage;
        if (counters.PeakWorkingSetSize > peak)
            peak = counters.PeakWorkingSetSize;
    }
    fprintf(report, "%s %.6f %.6f %.0f %.0f %.0f %lu\n", word, seconds, cpu, working, peak,
            private_bytes, status);
    fflush(report);
}

static DWORD WINAPI end_with_input(void *input) {
    char byte;
    DWORD length;
    SetEvent(watching);
    ReadFile(input, &byte, 1, &length, NULL);
    TerminateJobObject(job, 1);
    TerminateProcess(GetCurrentProcess(), 1);
    return 0;
}

static LONG WINAPI report_crash(EXCEPTION_POINTERS *exception) {
    record("end", exception->ExceptionRecord->ExceptionCode);
    TerminateProcess(GetCurrentProcess(), 1);
    return EXCEPTION_EXECUTE_HANDLER;
}

static void refuse(const char *word) {
    record(word, GetLastError());
    TerminateProcess(GetCurrentProcess(), 1);
}

static void load(const wchar_t *path, const wchar_t *function_name) {
    SetUnhandledExceptionFilter(report_crash);
    processes[process_count++] = GetCurrentProcess();
    QueryPerformanceCounter(&origin);
    /* The first report brings in the code that writes them. */
    record("warm", 0);
    record("pause", 0);
    HMODULE library = LoadLibraryExW(path, NULL, LOAD_WITH_ALTERED_SEARCH_PATH);
    if (!library)
        refuse("refused");
    record("pause", 0);
    if (function_name) {
        char name[4096] = "";
        WideCharToMultiByte(CP_UTF8, 0, function_name, -1, name, sizeof name - 1, NULL, NULL);
        FARPROC function = GetProcAddress(library, name);
        if (!function)
            refuse("refused");
        function();
        fflush(NULL);
        record("pause", 0);
    }
    record("exit", 0);
    record("end", 0);
}

static void drop_process(DWORD id) {
    for (int at = 0; at < process_count; at++)
        if (process_ids[at] == id) {
            exited_cpu += cpu_seconds(processes[at]);
            processes[at] = processes[--process_count];
            process_ids[at] = process_ids[process_count];
            greeted[at] = greeted[process_count];
            return;
        }
}

/* wine reports an exit only once the memory has gone, so stop where every exit begins. ntdll has
   the same address in all processes. */
static BYTE *exit_function(void) {
    return (BYTE *)GetProcAddress(GetModuleHandleW(L"ntdll"), "RtlExitUserProcess");
}

static void write_at_exit(DWORD process_id, BYTE instruction) {
#if defined __x86_64__ || defined __i386__
    for (int at = 0; at < process_count; at++)
        if (process_ids[at] == process_id) {
            WriteProcessMemory(processes[at], exit_function(), &instruction, 1, NULL);
            FlushInstructionCache(processes[at], exit_function(), 1);
        }
#endif
}

/* Whether the program would not have seen this exception without a debugger. */
static BOOL is_for_debugger(DWORD code, DWORD process_id) {
    enum { BREAKPOINT_IN_32_BITS = 0x4000001F, THREAD_NAME = 0x406D1388 };
    const DWORD handle_not_closable = 0xC0000235;
    if (code != EXCEPTION_BREAKPOINT)
        return code == EXCEPTION_INVALID_HANDLE || code == handle_not_closable ||
               code == BREAKPOINT_IN_32_BITS || code == THREAD_NAME;
    /* The loader greets a debugger with one breakpoint. Any other is the program's own. */
    for (int at = 0; at < process_count; at++)
        if (process_ids[at] == process_id)
            return !greeted[at]++;
    return TRUE;
}

static void run(wchar_t *command_line) {
    SECURITY_ATTRIBUTES inherited = {sizeof inherited, NULL, TRUE};
    STARTUPINFOW startup = {.cb = sizeof startup, .dwFlags = STARTF_USESTDHANDLES};
    startup.hStdInput = CreateFileW(L"NUL", GENERIC_READ, 0, &inherited, OPEN_EXISTING, 0, NULL);
    startup.hStdOutput = GetStdHandle(STD_OUTPUT_HANDLE);
    startup.hStdError = GetStdHandle(STD_ERROR_HANDLE);
    SetEnvironmentVariableW(L"_NO_DEBUG_HEAP", L"1");
    PROCESS_INFORMATION child;
    QueryPerformanceCounter(&origin);
    if (!CreateProcessW(NULL, command_line, NULL, NULL, TRUE, DEBUG_PROCESS | CREATE_SUSPENDED, NULL,
                        NULL, &startup, &child))
        refuse("refused");
    AssignProcessToJobObject(job, child.hProcess);
    ResumeThread(child.hThread);
    for (;;) {
        DEBUG_EVENT event;
        DWORD verdict = DBG_CONTINUE;
        if (!WaitForDebugEvent(&event, 20)) {
            record("sample", 0);
            continue;
        }
        if (event.dwDebugEventCode == CREATE_PROCESS_DEBUG_EVENT) {
            CloseHandle(event.u.CreateProcessInfo.hFile);
            if (process_count < MAX_PROCESSES) {
                process_ids[process_count] = event.dwProcessId;
                greeted[process_count] = FALSE;
                processes[process_count++] = event.u.CreateProcessInfo.hProcess;
                write_at_exit(event.dwProcessId, HALT);
            }
        } else if (event.dwDebugEventCode == LOAD_DLL_DEBUG_EVENT) {
            CloseHandle(event.u.LoadDll.hFile);
        } else if (event.dwDebugEventCode == EXCEPTION_DEBUG_EVENT) {
            DWORD code = event.u.Exception.ExceptionRecord.ExceptionCode;
            if (!event.u.Exception.dwFirstChance && event.dwProcessId == child.dwProcessId) {
                record("end", code);
                return;
            }
            if (event.u.Exception.ExceptionRecord.ExceptionAddress == exit_function()) {
                record("exit", 0);
                write_at_exit(event.dwProcessId, *exit_function());
            } else if (!event.u.Exception.dwFirstChance ||
                       !is_for_debugger(code, event.dwProcessId)) {
                verdict = DBG_EXCEPTION_NOT_HANDLED;
            }
        } else if (event.dwDebugEventCode == EXIT_PROCESS_DEBUG_EVENT) {
            record("exit", 0);
            if (event.dwProcessId == child.dwProcessId) {
                record("end", event.u.ExitProcess.dwExitCode);
                return;
            }
            drop_process(event.dwProcessId);
        }
        ContinueDebugEvent(event.dwProcessId, event.dwThreadId, verdict);
    }
}

int wmain(int count, wchar_t **arguments) {
    if (count < 4)
        return 0;
    report = _wfopen(arguments[1], L"w");
    if (!report)
        return 1;
    SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
    job = CreateJobObjectW(NULL, NULL);
    watching = CreateEventW(NULL, TRUE, FALSE, NULL);
    /* A read blocks every other use of its file, so a library must find another as its input. */
    HANDLE self = GetCurrentProcess(), input = NULL;
    DuplicateHandle(self, GetStdHandle(STD_INPUT_HANDLE), self, &input, 0, FALSE,
                    DUPLICATE_SAME_ACCESS);
    if (freopen("NUL", "r", stdin))
        SetStdHandle(STD_INPUT_HANDLE, (HANDLE)_get_osfhandle(_fileno(stdin)));
    /* Wait for it, or its stack would sometimes be charged to the library. */
    if (CreateThread(NULL, 0, end_with_input, input, 0, NULL))
        WaitForSingleObject(watching, INFINITE);
    if (arguments[2][0] == L'l')
        load(arguments[3], count > 4 ? arguments[4] : NULL);
    else
        run(arguments[3]);
    TerminateJobObject(job, 1);
    TerminateProcess(GetCurrentProcess(), 0);
    return 0;
}
