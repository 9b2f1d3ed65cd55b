// Bun's workloads are chosen as Node's are.
'use strict';
require('../node/work').run(__dirname);
