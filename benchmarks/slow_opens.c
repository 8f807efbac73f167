/* Preloaded, this adds a cluster filesystem's latency to each open of an npy file, and to each open of a file or
   folder relative to another folder, which is how Dumpscope opens all that lies in a dump. */
#define _GNU_SOURCE
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LATENCY_MICROSECONDS = 2000, CURRENT_FOLDER = -100 };

static int slowly(int folder, const char *path, int flags, va_list rest) {
    if (folder != CURRENT_FOLDER || strstr(path, ".npy")) usleep(LATENCY_MICROSECONDS);
    return syscall(SYS_openat, folder, path, flags, va_arg(rest, int));
}

#define BODY(folder) { va_list rest; va_start(rest, flags); int file = slowly(folder, path, flags, rest); va_end(rest); return file; }
int open(const char *path, int flags, ...) BODY(CURRENT_FOLDER)
int open64(const char *path, int flags, ...) BODY(CURRENT_FOLDER)
int openat(int folder, const char *path, int flags, ...) BODY(folder)
int openat64(int folder, const char *path, int flags, ...) BODY(folder)
