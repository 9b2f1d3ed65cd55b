// Package test holds evloop's black-box tests, which use it as a program would.
package test
