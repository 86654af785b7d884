/* Usage: fork_client PROGRAM [ARGUMENT...], with the socket of PROGRAM's fork server as standard
 * input. The server runs the command (see fork_server.c), and this process ends as that did. */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
  const pid_t self = getpid();
  int reply[2] = {0, 0};
  int is_connected = write(STDIN_FILENO, &self, sizeof(self)) == sizeof(self);
  /* A client that was killed at its deadline leaves its reply unread. */
  while (is_connected && reply[0] != self)
    is_connected = read(STDIN_FILENO, reply, sizeof(reply)) == sizeof(reply);
  if (!is_connected) {
    fputs("fork_client: the fork server has ended\n", stderr);
    return 125;
  }
  const int status = reply[1];
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  prctl(PR_SET_DUMPABLE, 0); /* The program's core dump must not be overwritten. */
  signal(WTERMSIG(status), SIG_DFL);
  raise(WTERMSIG(status));
  return 125;
}
