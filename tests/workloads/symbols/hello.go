// A program whose functions and methods are named only in the runtime's own table once it is stripped.
package main

type counter struct{ sum int }

//go:noinline
func (c *counter) add(i int) { c.sum += i }

func main() { new(counter).add(1) }
