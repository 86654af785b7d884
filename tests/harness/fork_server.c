/* Preloaded into the program, this stops it just before main() and forks a copy for each command.
 * Loading LibTorch takes most of a short command's time, and is then paid once.
 *
 * Standard input is a SOCK_SEQPACKET socket. A request is the process id of a fork_client, whose
 * arguments, environment, working directory, output and process group the copy takes. The reply is
 * that id and the copy's wait status. Commands run one at a time, until the socket is closed. */
#define _GNU_SOURCE /* NOLINT: the C library's own switch */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

typedef int Main(int, char**, char**);
static Main* program_main;

static void require(int succeeded, const char* action) {
  if (succeeded) return;
  perror(action);
  _exit(125);
}

static int open_in_proc(pid_t client, const char* name, int flags) {
  char path[64];
  snprintf(path, sizeof(path), "/proc/%d/%s", client, name);
  const int descriptor = open(path, flags);
  require(descriptor >= 0, path);
  return descriptor;
}

/* Returns the file's NUL-separated strings as an array that ends with NULL. */
static char** read_strings(int descriptor, int* count) {
  FILE* file = fdopen(descriptor, "r");
  require(file != NULL, "fork_server: fdopen");
  char** strings = NULL;
  for (*count = 0;; ++*count) {
    char** longer = (char**)realloc((void*)strings, (*count + 1) * sizeof(char*));
    require(longer != NULL, "fork_server: realloc");
    strings = longer;
    strings[*count] = NULL;
    size_t capacity = 0;
    if (getdelim(&strings[*count], &capacity, '\0', file) < 0) break;
  }
  free(strings[*count]);
  strings[*count] = NULL;
  fclose(file);
  return strings;
}

static void move_descriptor(int from, int to) {
  require(dup2(from, to) == to, "fork_server: dup2");
  close(from);
}

static int run_for(pid_t client) {
  require(setpgid(0, getpgid(client)) == 0, "fork_server: setpgid");
  move_descriptor(open("/dev/null", O_RDONLY), STDIN_FILENO);
  move_descriptor(open_in_proc(client, "fd/1", O_WRONLY | O_APPEND), STDOUT_FILENO);
  move_descriptor(open_in_proc(client, "fd/2", O_WRONLY | O_APPEND), STDERR_FILENO);
  const int directory = open_in_proc(client, "cwd", O_RDONLY);
  require(fchdir(directory) == 0, "fork_server: fchdir");
  close(directory);
  int count = 0;
  environ = read_strings(open_in_proc(client, "environ", O_RDONLY), &count);
  char** arguments = read_strings(open_in_proc(client, "cmdline", O_RDONLY), &count);
  return program_main(count - 1, arguments + 1, environ);
}

static int serve(void) {
  for (pid_t client = 0; read(STDIN_FILENO, &client, sizeof(client)) == sizeof(client);) {
    const pid_t copy = fork();
    require(copy >= 0, "fork_server: fork");
    if (copy == 0) return run_for(client);
    int reply[2] = {client, 0};
    require(waitpid(copy, &reply[1], 0) == copy, "fork_server: waitpid");
    require(write(STDIN_FILENO, reply, sizeof(reply)) == sizeof(reply), "fork_server: write");
  }
  _exit(0);
}

/* glibc's entry point, which runs the remaining constructors and then calls `main`. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
int __libc_start_main(Main* main, int count, char** arguments, void* init, void* fini,
                      void* loader_fini, void* stack_end) {
  int (*real)(int (*)(void), int, char**, void*, void*, void*, void*) = NULL;
  *(void**)&real = dlsym(RTLD_NEXT, "__libc_start_main");
  program_main = main;
  return real(serve, count, arguments, init, fini, loader_fini, stack_end);
}
