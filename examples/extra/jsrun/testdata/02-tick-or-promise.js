// Each of the two queues is emptied before the other gets a turn.
function branch(name, depth) {
  console.log(name);
  if (depth === 0) return;
  Promise.resolve().then(() => branch(name + ' promise', depth - 1));
  process.nextTick(branch, name + ' tick', depth - 1);
}
branch('script', 3);
