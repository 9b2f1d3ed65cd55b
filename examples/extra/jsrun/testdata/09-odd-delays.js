// Every delay out of range is 1 ms, so 0 does not overtake 1.
for (const delay of [1, 0, -5, NaN, undefined, '1', 1.9, 2 ** 31]) {
  setTimeout(() => console.log('delay', String(delay)), delay);
}
