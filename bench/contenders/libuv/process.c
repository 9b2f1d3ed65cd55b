#include "loop.h"

static uv_loop_t *loop;
static uv_process_t child;
static long reaped, goal;

static void start(void);

static void on_closed(uv_handle_t *handle) {
  if (++reaped < goal) start();
}

static void on_exited(uv_process_t *process, int64_t status, int signal) {
  expect("exit status", status + signal, 0);
  uv_close((uv_handle_t *)process, on_closed);
}

static void start(void) {
  char *args[] = {"/bin/true", NULL};
  uv_process_options_t options = {.file = args[0], .args = args, .exit_cb = on_exited};
  UV(uv_spawn(loop, &child, &options));
}

static void run_children(long n) {
  reaped = 0, goal = n;
  start();
  uv_run(loop, UV_RUN_DEFAULT);
  expect("children", reaped, n);
}

WORKLOAD(spawn) {
  loop = new_loop();
  report(measure(run_children));
}
