'use strict';
const { pbkdf2 } = require('node:crypto');
const { param, now, time, measure, percentiles, report } = require('../work');

const stride = 7919;

exports.timers = async () => {
  const durations = param('durations');
  report(await time(param('n'), (n, done) => {
    let fired = 0;
    const fire = () => {
      if (++fired === n) done(fired);
    };
    for (let i = 0, d = 0; i < n; i++) {
      d = (d + stride) % durations;
      setTimeout(fire, ((d + 1) * 100) / durations);
    }
  }));
};

// chain measures callbacks of which each schedules the next.
async function chain(schedule) {
  report(await measure((n, done) => {
    let links = 0;
    const link = () => (++links < n ? schedule(link) : done(links));
    schedule(link);
  }));
}

exports.immediates = () => chain(setImmediate);
exports.nextticks = () => chain(process.nextTick);

exports.lag = () => {
  const start = now();
  const values = { digest: 0 };
  let running = param('jobs');
  for (let i = 0; i < running; i++) {
    pbkdf2('password', 'salt', param('iterations'), 32, 'sha256', (err, key) => {
      if (err) throw err;
      running--;
      values.digest += key.readUInt32BE();
      values.ns = now() - start;
    });
  }
  const delays = [];
  let armed = now();
  const timer = setTimeout(() => {
    // Node's clock counts whole milliseconds, so a timer may be early. That counts as no lag.
    delays.push(Math.max(0, now() - armed - 2e6));
    if (running === 0) return report({ ...values, ...percentiles(delays) });
    armed = now();
    timer.refresh();
  }, 2);
};
