'use strict';
const { fork } = require('node:child_process');
const { measure, report } = require('../work');

exports.messages = async () => {
  const child = fork(process.argv[1], ['messages-child']);
  const roundTrips = (n, done) => {
    let replies = 0;
    child.removeAllListeners('message').on('message', (m) => {
      if (m.n !== ++replies) throw new Error(`reply ${m.n}, want ${replies}`);
      if (replies === n) done(replies);
      else child.send(m);
    });
    child.send({ n: 0 });
  };
  await new Promise((started) => roundTrips(1, started));
  report(await measure(roundTrips));
  child.disconnect();
};

exports['messages-child'] = () => process.on('message', (m) => process.send({ n: m.n + 1 }));
