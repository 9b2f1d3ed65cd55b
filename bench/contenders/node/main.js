'use strict';
require('./work').run(__dirname);
