// Runs the program on standard input on Node and prints its trace. node_test.go describes the ops and does the same on
// evloop. Input and output are synchronous, so the loop has only the program's work to do.
'use strict';
const fs = require('node:fs');

const steps = fs.readFileSync(0, 'utf8').trim().split('\n');
const epoch = process.hrtime.bigint();
const elapsed = () => Number(process.hrtime.bigint() - epoch) / 1e6;

const immediates = [];
const timeouts = [];
const delayAt = new Map(); // by deadline
let queued = 0;
let trace = '';

// Returns a newly numbered function that traces its call and performs the next step, if there is one.
function callback(what) {
  const id = queued++;
  return () => {
    trace += `${what}${id} @${elapsed()}\n`;
    for (const [, name, target, ms] of (steps.shift() ?? '').matchAll(/(\w+) (\d+) (\d+)/g)) {
      ops[name](-1 - Number(target), Number(ms));
    }
  };
}

const ops = {
  tick: () => process.nextTick(callback('tick')),
  microtask: () => queueMicrotask(callback('microtask')),
  immediate: () => immediates.push(setImmediate(callback('immediate'))),
  timeout(_, ms) {
    // Difference: evloop, like libuv, breaks every tie by start order. Node keeps a list for each delay and promises
    // that order only within a list, so a timeout that would tie with one of another delay is not started.
    const deadline = elapsed() + ms;
    if ((delayAt.get(deadline) ?? ms) !== ms) return;
    delayAt.set(deadline, ms);
    timeouts.push(setTimeout(callback('timeout'), ms));
  },
  clearImmediate: (i) => clearImmediate(immediates.at(i)),
  refImmediate: (i) => immediates.at(i)?.ref(),
  unrefImmediate: (i) => immediates.at(i)?.unref(),
  clearTimeout: (i) => clearTimeout(timeouts.at(i)),
  refTimeout: (i) => timeouts.at(i)?.ref(),
  unrefTimeout: (i) => timeouts.at(i)?.unref(),
  end() {},
};

process.on('exit', () => fs.writeFileSync(1, `${trace}exit @${elapsed()}\n`));
callback('main')();
