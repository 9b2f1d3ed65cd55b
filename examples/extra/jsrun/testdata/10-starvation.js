// Ticks that keep coming hold up promises, and both hold up a finished read.
let ticks = 0;
let turns = 0;
require('node:fs').readFile(__dirname + '/missing', (error, data) => {
  console.log(error.code, data, 'after', ticks, 'ticks and', turns, 'turns');
});
(async () => {
  await null;
  console.log('first promise after', ticks, 'ticks');
  while (++turns < 2000) await new Promise(process.nextTick);
})();
(function spin() {
  if (++ticks < 2000) process.nextTick(spin);
})();
