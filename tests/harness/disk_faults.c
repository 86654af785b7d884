/* Preloaded into the program, to make its disk misbehave. DISK_FAULT is one of:
 *   "kill N"       a process dies at its N-th fsync or rename
 *   "slow PART"    creating a file whose path has PART takes a second
 *   "linkless PART" no symbolic link can be made at such a path
 *   "full PART"    such a file has no room
 *   "locked PART"  such a file is on a read-only disk
 *   "stale PART"   a process's first attempt to create such a file meets a storage error
 *   "flaky PART"   two of three calls that open or read such a file meet a storage error
 *   "lost PART"    reading such a file always does
 * A pause that follows a storage error takes no time. */
#define _GNU_SOURCE /* NOLINT: the C library's own switch */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const char* argument_of(const char* fault) {
  const char* wanted = getenv("DISK_FAULT");
  return wanted != NULL && strncmp(wanted, fault, strlen(fault)) == 0 ? wanted + strlen(fault)
                                                                      : NULL;
}

static int applies(const char* fault, const char* path) {
  return argument_of(fault) != NULL && strstr(path, argument_of(fault)) != NULL;
}

static void count_call(void) {
  static atomic_long calls;
  const char* last = argument_of("kill ");
  if (last != NULL && ++calls == strtol(last, NULL, 10)) raise(SIGKILL);
}

static _Thread_local int has_faltered;

/* Sets errno if so. */
static int falters(const char* path, unsigned* calls, int problem) {
  const int is_lost = problem == EIO && applies("lost ", path);
  if (!is_lost && !(applies("flaky ", path) && ++*calls % 3 != 0)) return 0;
  has_faltered = 1;
  errno = problem;
  return 1;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): theirs are reserved names */
int fsync(int descriptor) {
  count_call();
  return fdatasync(descriptor);
}

int rename(const char* from, const char* to) {
  count_call();
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int symlink(const char* target, const char* path) {
  if (!applies("linkless ", path)) return symlinkat(target, AT_FDCWD, path);
  errno = EPERM;
  return -1;
}

int open(const char* path, int flags, ...) {
  static _Thread_local unsigned calls;
  va_list rest;
  va_start(rest, flags);
  const int mode = (flags & (O_CREAT | O_TMPFILE)) != 0 ? va_arg(rest, int) : 0;
  va_end(rest);
  if ((flags & O_ACCMODE) == O_RDONLY && falters(path, &calls, ESTALE)) return -1;
  return openat(AT_FDCWD, path, flags, mode);
}

ssize_t pread(int descriptor, void* out, size_t count, off_t offset) {
  static _Thread_local unsigned calls;
  char link[32], path[4096] = "";
  snprintf(link, sizeof(link), "/proc/self/fd/%d", descriptor);
  if (readlink(link, path, sizeof(path) - 1) > 0 && falters(path, &calls, EIO)) return -1;
  return syscall(SYS_pread64, descriptor, out, count, offset);
}

int nanosleep(const struct timespec* pause, struct timespec* left) {
  const int is_skipped = has_faltered;
  has_faltered = 0;
  return is_skipped ? 0 : (int)syscall(SYS_nanosleep, pause, left);
}

FILE* fopen(const char* path, const char* mode) {
  FILE* (*real)(const char*, const char*) = NULL;
  *(void**)&real = dlsym(RTLD_NEXT, "fopen");
  if (mode[0] == 'r') return real(path, mode);
  if (applies("slow ", path)) sleep(1);
  static atomic_long creations;
  if (applies("stale ", path) && creations++ == 0) {
    errno = ESTALE;
    return NULL;
  }
  if (applies("locked ", path)) {
    errno = EROFS;
    return NULL;
  }
  return real(applies("full ", path) ? "/dev/full" : path, mode);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
