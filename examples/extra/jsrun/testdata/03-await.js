// How many turns of the promise queue does each way of returning take?
(function count(turn) {
  console.log('turn', turn);
  if (turn < 5) queueMicrotask(() => count(turn + 1));
})(0);
const ways = {
  promise: async () => Promise.resolve(),
  thenable: async () => ({ then: (resolve) => resolve() }),
  awaited: async () => await Promise.resolve(),
  value: async () => 1,
};
for (const [name, way] of Object.entries(ways)) way().then(() => console.log(name));
