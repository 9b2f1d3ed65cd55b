// Builds Node's globals on the methods of host.go, and returns enter.
(function install(host, argv) {
  'use strict';

  // Goja runs its promise jobs as soon as control leaves JavaScript, which is before the
  // loop could run a tick. So ticks wait here, and enter runs them before it returns.
  let ticks = [];

  function enter(callback, ...args) {
    guard(callback, args);
    while (ticks.length > 0) {
      const batch = ticks;
      ticks = [];
      for (const tick of batch) guard(tick, []);
    }
  }

  function nextTick(callback, ...args) {
    checkCallback(callback);
    // If a promise job is the caller, enter has returned, and the loop must enter again.
    if (ticks.length === 0) host.NextTick(() => {});
    ticks.push(() => callback(...args));
  }

  // Microtasks share one queue with promise jobs, so they go into goja's.
  const resolved = Promise.resolve();

  function queueMicrotask(callback) {
    checkCallback(callback);
    resolved.then(() => guard(callback, []));
  }

  function guard(callback, args) {
    try {
      callback(...args);
    } catch (error) {
      host.Stderr(`Uncaught ${String(error?.stack ?? show(error)).trimEnd()}\n`);
      host.Exit(1);
    }
  }

  function checkCallback(callback) {
    if (typeof callback !== 'function') throw new TypeError('the callback must be a function');
  }

  function checkRange(name, value, max) {
    if (!Number.isInteger(value) || value < 1 || value > max) {
      throw new RangeError(`${name} must be an integer from 1 to ${max}`);
    }
  }

  const maxInt32 = 2 ** 31 - 1;

  // Handle is what setTimeout, setInterval and setImmediate return.
  class Handle {
    #native;
    constructor(start, callback, args) {
      checkCallback(callback);
      this.#native = start(() => callback.apply(this, args));
    }
    ref() { this.#native.Ref(); return this; }
    unref() { this.#native.Unref(); return this; }
    close() { this.#native.Stop(); return this; }
  }
  class Timeout extends Handle {}
  class Immediate extends Handle {}

  // As in Node, a delay that is out of range, such as 0, is 1 ms.
  const delay = (ms) => (ms >= 1 && ms <= maxInt32 ? Math.trunc(ms) : 1);
  const clear = (kind) => (handle) => { if (handle instanceof kind) handle.close(); };

  class Buffer extends Uint8Array {
    toString(encoding = 'utf8') { return host.Text(this, encoding); }
  }

  function bytes(name, value) {
    if (typeof value === 'string') return new Buffer(host.UTF8(value));
    if (value instanceof Uint8Array) return value;
    throw new TypeError(`${name} must be a string or a Uint8Array`);
  }

  function completion(callback, encoding) {
    checkCallback(callback);
    if (encoding) host.Text([], encoding); // throws now if it is unknown
    return (data, message, code) => {
      if (data === null) callback(Object.assign(new Error(message), code && { code }));
      else callback(null, encoding ? new Buffer(data).toString(encoding) : new Buffer(data));
    };
  }

  function readFile(path, options, callback) {
    if (typeof path !== 'string') throw new TypeError('the path must be a string');
    host.ReadFile(path, completion(callback ?? options, typeof options === 'string' ? options : options?.encoding));
  }

  function pbkdf2(password, salt, iterations, keylen, digest, callback) {
    checkRange('iterations', iterations, maxInt32);
    checkRange('keylen', keylen, 2 ** 20);
    host.Pbkdf2(bytes('password', password), bytes('salt', salt), iterations, keylen, digest, completion(callback));
  }

  const modules = new Map([['fs', { readFile }], ['crypto', { pbkdf2 }]]);

  function require(name) {
    const found = modules.get(String(name).replace(/^node:/, ''));
    if (!found) throw new Error(`cannot find module '${name}': there are only fs and crypto`);
    return found;
  }

  function show(value) {
    if (typeof value !== 'object' || value instanceof Error) return String(value);
    try {
      return JSON.stringify(value);
    } catch {
      return Object.prototype.toString.call(value); // it has a cycle or a BigInt
    }
  }

  const line = (values) => values.map(show).join(' ') + '\n';

  Object.assign(globalThis, {
    setTimeout: (callback, ms, ...args) => new Timeout((fn) => host.Timeout(delay(ms), fn), callback, args),
    setInterval: (callback, ms, ...args) => new Timeout((fn) => host.Interval(delay(ms), fn), callback, args),
    setImmediate: (callback, ...args) => new Immediate((fn) => host.Immediate(fn), callback, args),
    clearTimeout: clear(Timeout),
    clearInterval: clear(Timeout),
    clearImmediate: clear(Immediate),
    queueMicrotask,
    require,
    process: { argv: [...argv], nextTick, exit: (status = 0) => host.Exit(status) },
    console: {
      log: (...values) => host.Stdout(line(values)),
      error: (...values) => host.Stderr(line(values)),
    },
  });
  return enter;
})
