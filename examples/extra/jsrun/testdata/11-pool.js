// A job keeps the program alive, and an unreferenced timer does not.
const { pbkdf2 } = require('crypto');
setTimeout(console.log, 60000, 'never').unref();
pbkdf2('pässword', 'salt', 1000, 16, 'sha256', (error, key) => {
  setImmediate(() => {
    pbkdf2(key, key.subarray(4), 1, 6, 'SHA512', (error, next) => console.log(next.toString('base64')));
    console.log('immediate');
  });
  process.nextTick(console.log, 'tick');
  console.log(error, key.length, key.toString('hex'));
});
process.nextTick(console.log, 'not called back yet');
