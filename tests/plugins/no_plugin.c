/* A shared library without the entry symbol. */
int unrelated_function(void) {
  return 0;
}
