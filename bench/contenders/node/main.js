// Runs the workload that the first argument names. Each file in topics/ exports some, by name.
'use strict';
const fs = require('node:fs');
const path = require('node:path');

const topics = path.join(__dirname, 'topics');
const workloads = Object.assign({}, ...fs.readdirSync(topics).map((file) => require(path.join(topics, file))));
const name = process.argv[2];
if (!Object.hasOwn(workloads, name)) throw new Error(`no such workload: ${name}`);
workloads[name]();
