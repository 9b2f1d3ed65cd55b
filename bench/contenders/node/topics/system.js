'use strict';
const { spawn } = require('node:child_process');
const fs = require('node:fs');
const { param, measure, report } = require('../work');

const dataFile = 'build/data';
const size = param('size');

// inFlight measures begin(buffer, finish), with as many under way as the parameter "flight" says.
// begin passes finish whether its result was right.
async function inFlight(begin) {
  report(await measure((n, done) => {
    let started = 0;
    let finished = 0;
    for (let i = 0; i < (param('flight') || 1) && started < n; i++) {
      const buffer = Buffer.alloc(size);
      const finish = (right) => {
        if (!right) throw new Error('an operation gave the wrong result');
        if (++finished === n) done(finished);
        else if (started++ < n) begin(buffer, finish);
      };
      started++;
      begin(buffer, finish);
    }
  }));
}

exports.stat = () => inFlight((_, finish) => fs.stat(dataFile, (err, info) => finish(!err && info.size === size)));

exports.read = () => {
  const fd = fs.openSync(dataFile);
  const filler = 'x'.charCodeAt(0);
  return inFlight((buffer, finish) => {
    buffer[size - 1] = 0;
    fs.read(fd, buffer, 0, size, 0, (err, n) => finish(!err && n === size && buffer[size - 1] === filler));
  });
};

exports.spawn = () => inFlight((_, finish) => {
  spawn('/bin/true', { stdio: 'ignore' }).on('close', (status) => finish(status === 0));
});
