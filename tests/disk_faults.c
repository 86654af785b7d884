/* Preloaded into the program, to make its disk misbehave. DISK_FAULT is one of:
 *   "kill N"       a process dies at its N-th fsync or rename
 *   "slow PART"    creating a file whose path has PART takes a second
 *   "full PART"    such a file has no room
 *   "locked PART"  such a file is on a read-only disk */
#define _GNU_SOURCE /* NOLINT: the C library's own switch */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): theirs are reserved names */
int fsync(int descriptor) {
  count_call();
  return fdatasync(descriptor);
}

int rename(const char* from, const char* to) {
  count_call();
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

FILE* fopen(const char* path, const char* mode) {
  FILE* (*real)(const char*, const char*) = NULL;
  *(void**)&real = dlsym(RTLD_NEXT, "fopen");
  if (mode[0] == 'r') return real(path, mode);
  if (applies("slow ", path)) sleep(1);
  if (applies("locked ", path)) {
    errno = EROFS;
    return NULL;
  }
  return real(applies("full ", path) ? "/dev/full" : path, mode);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
