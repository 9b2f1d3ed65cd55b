#include <unistd.h>

#include "loop.h"

enum { STRIDE = 7919, HOUR_MS = 3600 * 1000, PROBE_MS = 2 };

static uv_loop_t *loop;
static long count, goal;

static void on_silent_pipe(uv_poll_t *watcher, int status, int events) { fail("an empty pipe was reported readable"); }

// pipe_watcher makes a watcher for one end of a new pipe.
static uv_poll_t *pipe_watcher(uv_loop_t *l, int end) {
  int fds[2];
  SYS(pipe(fds));
  uv_poll_t *watcher = zeroed(1, sizeof *watcher);
  UV(uv_poll_init(l, watcher, fds[end]));
  return watcher;
}

uv_loop_t *new_loop(void) {
  uv_loop_t *l = zeroed(1, sizeof *l);
  UV(uv_loop_init(l));
  if (param("watch")) {
    uv_poll_t *watcher = pipe_watcher(l, 0);
    UV(uv_poll_start(watcher, UV_READABLE, on_silent_pipe));
    uv_unref((uv_handle_t *)watcher);
  }
  return l;
}

// run_to runs the loop, whose callbacks must count to n.
static void run_to(long n) {
  count = 0, goal = n;
  uv_run(loop, UV_RUN_DEFAULT);
  expect("callbacks", count, n);
}

static uv_idle_t idle;

static void on_idle(uv_idle_t *handle) {
  if (++count == goal) uv_idle_stop(handle);
}

static void run_ticks(long n) {
  UV(uv_idle_start(&idle, on_idle));
  run_to(n);
}

WORKLOAD(tick) {
  UV(uv_idle_init(loop = new_loop(), &idle));
  report(measure(run_ticks));
}

static uv_poll_t *writable;

static void on_writable(uv_poll_t *watcher, int status, int events) {
  if (++count == goal) uv_poll_stop(watcher);
}

static void run_readiness(long n) {
  UV(uv_poll_start(writable, UV_WRITABLE, on_writable));
  run_to(n);
}

WORKLOAD(readiness) {
  writable = pipe_watcher(loop = new_loop(), 1);
  report(measure(run_readiness));
}

static uv_timer_t *timers;

static void on_timer(uv_timer_t *timer) { count++; }

// The timers are one allocation and are never closed, which is the least that libuv can be asked to do.
static void run_timers(long n) {
  long durations = param("durations");
  timers = zeroed(n, sizeof *timers);
  for (long i = 0, d = 0; i < n; i++) {
    d = (d + STRIDE) % durations;
    uv_timer_init(loop, &timers[i]);
    uv_timer_start(&timers[i], on_timer, (d + 1) * 100 / durations, 0);
  }
  run_to(n);
}

WORKLOAD(timers) {
  loop = new_loop();
  report(time_once(param("n"), run_timers));
}

static void run_resets(long n) {
  static long i;
  long total = param("timers"), stride = STRIDE % total, pending = 0;
  uv_update_time(loop);
  for (long done = 0; done < n; done++) {
    if ((i += stride) >= total) i -= total;
    pending += uv_is_active((uv_handle_t *)&timers[i]);
    uv_timer_start(&timers[i], on_timer, HOUR_MS, 0);
  }
  expect("timers pending when reset", pending, n);
}

WORKLOAD(reset) {
  long total = param("timers");
  loop = new_loop();
  timers = zeroed(total, sizeof *timers);
  for (long i = 0; i < total; i++) {
    UV(uv_timer_init(loop, &timers[i]));
    UV(uv_timer_start(&timers[i], on_timer, HOUR_MS, 0));
  }
  report(measure(run_resets));
}

static long unstarted;

static void job(uv_work_t *request) { request->data = request; }
static void on_job_done(uv_work_t *request, int status);

static void submit(uv_work_t *request) {
  if (unstarted == 0) return;
  unstarted--;
  request->data = NULL;
  UV(uv_queue_work(loop, request, job, on_job_done));
}

static void on_job_done(uv_work_t *request, int status) {
  count += request->data == request;
  submit(request);
}

static void run_jobs(long n) {
  long flight = param("flight");
  uv_work_t *requests = zeroed(flight, sizeof *requests);
  unstarted = n;
  for (long i = 0; i < flight; i++) submit(&requests[i]);
  run_to(n);
  free(requests);
}

WORKLOAD(jobs) {
  loop = new_loop();
  report(measure(run_jobs));
}

static uv_async_t here, there;

static void on_ping(uv_async_t *async) { UV(uv_async_send(&here)); }

static void on_pong(uv_async_t *async) {
  if (++count < goal) UV(uv_async_send(&there));
  else uv_stop(loop);
}

static void run_far_loop(void *far) { uv_run(far, UV_RUN_DEFAULT); }

static void run_pingpong(long n) {
  UV(uv_async_send(&there));
  run_to(n);
}

WORKLOAD(pingpong) {
  uv_loop_t *far = new_loop();
  uv_thread_t thread;
  UV(uv_async_init(loop = new_loop(), &here, on_pong));
  UV(uv_async_init(far, &there, on_ping));
  UV(uv_thread_create(&thread, run_far_loop, far));
  report(measure(run_pingpong));
}

static uv_timer_t probe;
static int64_t armed;

static void on_probe(uv_timer_t *timer);

static void arm_probe(void) {
  armed = now_ns();
  uv_update_time(loop);
  UV(uv_timer_start(&probe, on_probe, PROBE_MS, 0));
}

// libuv's clock counts whole milliseconds, so a timer may be early. That counts as not late.
static void on_probe(uv_timer_t *timer) {
  record(now_ns() - armed - PROBE_MS * 1000000);
  if (++count < goal) arm_probe();
}

static void run_probe(long n) {
  arm_probe();
  run_to(n);
}

WORKLOAD(lateness) {
  UV(uv_timer_init(loop = new_loop(), &probe));
  report(time_once(param("ms") / PROBE_MS + 1, run_probe));
}
