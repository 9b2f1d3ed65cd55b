// Runs the program on standard input on libuv and prints its trace. libuv_test.go describes the ops and does the same
// on evloop. The process is short-lived, so nothing is freed.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#if UV_VERSION_HEX < 0x013400
#error "libuv 1.52 or later is needed"
#endif

#define MUST(ok) ((ok) ? (void)0 : (fprintf(stderr, "line %d: not true: %s\n", __LINE__, #ok), exit(1)))

enum { SLOTS = 8, SELF = -1, MAX_OPS = 4096 };

typedef enum { TIMER, INTERVAL, IDLE, PREPARE, CHECK, WATCH, KINDS } kind;
static const char *const kind_names[KINDS] = {"timer", "interval", "idle", "prepare", "check", "watch"};

typedef struct {
  char name[16];
  int target, ms;
} op;

typedef struct {
  union uv_any_handle uv; // first, so that libuv's pointer is also a pointer to this
  kind kind;
  int slot;
  bool armed; // a timer that is going to fire
} handle;

static op ops[MAX_OPS];
static int op_count, next_op;
static uv_loop_t loop;
static uint64_t epoch;
static handle *handles[SLOTS + 1];
static int pipe_fds[2];
static bool watched;
static int closing; // handles that have not finished closing

static int callback(const char *what, int slot);

// Difference: libuv calls a due timer inactive while it waits for its turn in the pass. For evloop it is active, and
// keeps the loop alive, because it is still going to fire.
static bool awaits_turn(handle *h) { return h->armed && !uv_is_active(&h->uv.handle); }

static bool active(handle *h) { return uv_is_active(&h->uv.handle) || awaits_turn(h); }

static bool alive(void) {
  for (int i = 0; i <= SLOTS; i++)
    if (handles[i] && awaits_turn(handles[i]) && uv_has_ref(&handles[i]->uv.handle)) return true;
  // Difference: libuv stops counting a whole batch of closing handles before it calls the first. For evloop each one
  // counts until its own turn.
  return uv_loop_alive(&loop) || closing > 0;
}

static void fire(void *uv) {
  handle *h = uv;
  callback(kind_names[h->kind], h->slot);
}

static void on_timer(uv_timer_t *uv) {
  handle *h = (handle *)uv;
  h->armed = h->kind == INTERVAL;
  // Difference: a period of 0 means "once" to libuv and "every tick" to evloop. Re-arm it where libuv re-arms others.
  if (h->kind == INTERVAL && uv_timer_get_repeat(uv) == 0) MUST(uv_timer_start(uv, on_timer, 0, 0) == 0);
  fire(uv);
}

static void on_idle(uv_idle_t *uv) { fire(uv); }
static void on_prepare(uv_prepare_t *uv) { fire(uv); }
static void on_check(uv_check_t *uv) { fire(uv); }

static void on_readable(uv_poll_t *uv, int status, int events) {
  MUST(status == 0 && events == UV_READABLE);
  fire(uv);
}

static void on_drop(uv_handle_t *uv) { closing--; }

static void on_close(uv_handle_t *uv) {
  closing--;
  callback("closed", ((handle *)uv)->slot);
}

static bool is_timer(handle *h) { return h->kind == TIMER || h->kind == INTERVAL; }

static int init(handle *h) {
  switch (h->kind) {
  case IDLE: return uv_idle_init(&loop, &h->uv.idle);
  case PREPARE: return uv_prepare_init(&loop, &h->uv.prepare);
  case CHECK: return uv_check_init(&loop, &h->uv.check);
  case WATCH: return uv_poll_init(&loop, &h->uv.poll, pipe_fds[0]);
  default: return uv_timer_init(&loop, &h->uv.timer);
  }
}

static int start(handle *h, int ms) {
  h->armed = is_timer(h);
  switch (h->kind) {
  case IDLE: return uv_idle_start(&h->uv.idle, on_idle);
  case PREPARE: return uv_prepare_start(&h->uv.prepare, on_prepare);
  case CHECK: return uv_check_start(&h->uv.check, on_check);
  case WATCH: return uv_poll_start(&h->uv.poll, UV_READABLE, on_readable);
  default: return uv_timer_start(&h->uv.timer, on_timer, ms, h->kind == INTERVAL ? ms : 0);
  }
}

static int stop(handle *h) {
  h->armed = false;
  switch (h->kind) {
  case IDLE: return uv_idle_stop(&h->uv.idle);
  case PREPARE: return uv_prepare_stop(&h->uv.prepare);
  case CHECK: return uv_check_stop(&h->uv.check);
  case WATCH: return uv_poll_stop(&h->uv.poll);
  default: return uv_timer_stop(&h->uv.timer);
  }
}

static bool is(op o, const char *name) { return strcmp(o.name, name) == 0; }

static void create(kind kind, op o) {
  if (handles[o.target] || (kind == WATCH && watched)) return;
  handle *h = handles[o.target] = calloc(1, sizeof *h);
  MUST(h);
  h->kind = kind;
  h->slot = o.target;
  watched |= kind == WATCH;
  MUST(init(h) == 0 && start(h, o.ms) == 0);
}

static void change(handle *h, op o) {
  if (is(o, "start")) {
    if (is_timer(h)) printf("reset %d\n", active(h));
    MUST(start(h, o.ms) == 0);
  } else if (is(o, "stop")) {
    if (is_timer(h)) printf("stop %d\n", active(h));
    MUST(stop(h) == 0);
  } else if (is(o, "ref")) {
    uv_ref(&h->uv.handle);
  } else if (is(o, "unref")) {
    uv_unref(&h->uv.handle);
  } else {
    MUST(is(o, "close") || is(o, "drop"));
    uv_close(&h->uv.handle, is(o, "close") ? on_close : on_drop);
    closing++;
    handles[h->slot] = NULL;
    watched &= h->kind != WATCH;
  }
}

static void perform(op o) {
  char byte = 0;
  kind kind = 0;
  while (kind < KINDS && !is(o, kind_names[kind])) kind++;

  if (kind < KINDS) create(kind, o);
  else if (is(o, "halt")) uv_stop(&loop);
  else if (is(o, "write")) MUST(write(pipe_fds[1], &byte, 1) == 1);
  else if (is(o, "read")) printf("read %d\n", read(pipe_fds[0], &byte, 1) == 1);
  else if (handles[o.target]) change(handles[o.target], o);
}

// Traces the state of the loop and performs the next step, whose mode it returns. When no step is left it stops the loop.
static int callback(const char *what, int slot) {
  printf("%s%d @%d alive=%d ", what, slot, (int)(uv_now(&loop) - epoch), alive());
  for (int i = 0; i <= SLOTS; i++) putchar(handles[i] ? '0' + active(handles[i]) : '-');
  putchar('\n');

  while (next_op < op_count) {
    op o = ops[next_op++];
    if (is(o, "end")) return o.target;
    if (o.target == SELF) o.target = slot % SLOTS;
    perform(o);
  }
  uv_stop(&loop);
  return 0;
}

int main(void) {
  for (op o; scanf("%15s %d %d", o.name, &o.target, &o.ms) == 3; ops[op_count++] = o)
    MUST(op_count < MAX_OPS && o.target >= SELF && o.target <= SLOTS);
  MUST(pipe2(pipe_fds, O_NONBLOCK) == 0 && uv_loop_init(&loop) == 0);
  epoch = uv_now(&loop);

  while (next_op < op_count) {
    int mode = callback("main", 0);
    printf("run %d\n", mode);
    uv_run(&loop, mode);
  }
  callback("exit", 0);
  return 0;
}
