// What the Node workloads share: parameters, timing and reporting, as in internal/work.
'use strict';

const params = Object.fromEntries(process.argv.slice(3).map((arg) => arg.split('=')));

// param returns a numeric parameter, or 0 if it was not given.
const param = (key) => Number(params[key] ?? 0);

// now is in nanoseconds.
const now = () => performance.now() * 1e6;

// time calls run(n, done) once and gives the time and CPU for each of its n operations.
// run passes done the number of operations it counted.
async function time(n, run) {
  const cpu = process.cpuUsage();
  const start = now();
  const counted = await new Promise((done) => run(n, done));
  const elapsed = now() - start;
  const { user, system } = process.cpuUsage(cpu);
  if (counted !== n) throw new Error(`counted ${counted} operations, want ${n}`);
  return { ops: n, ns: elapsed / n, cpu: ((user + system) * 1e3) / n };
}

// measure warms run up on growing counts, then times it on a count that fills a sample.
// The warm-up is longer than the compiled peers', to let the optimiser finish.
async function measure(run) {
  const length = param('ms') * 1e6;
  for (let n = 16; ; n *= 2) {
    const { ns } = await time(n, run);
    if (ns * n >= length / 4) return time(Math.ceil(length / ns), run);
  }
}

function percentiles(delays) {
  const sorted = Float64Array.from(delays).sort();
  return { p50: sorted[sorted.length >> 1], p99: sorted[Math.floor(sorted.length * 0.99)] };
}

function report(values) {
  console.log('result', ...Object.entries(values).map(([key, value]) => `${key}=${value}`));
}

// run runs the workload that the first argument names. Each file in dir/topics exports some, by name.
function run(dir) {
  const topics = `${dir}/topics`;
  const files = require('node:fs').readdirSync(topics);
  const workloads = Object.assign({}, ...files.map((file) => require(`${topics}/${file}`)));
  const name = process.argv[2];
  if (!Object.hasOwn(workloads, name)) throw new Error(`no such workload: ${name}`);
  workloads[name]();
}

module.exports = { run, param, now, time, measure, percentiles, report };
