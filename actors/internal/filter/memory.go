package filter

// compiledGrowth is how many times its length a filter may take once it is compiled.
const compiledGrowth = 32

// MemoryBytes is the most that an expression takes with its compiled filter. One that is too long has none.
func MemoryBytes(expression string) int64 {
	if len(expression) > maxExpressionBytes {
		return int64(len(expression))
	}
	return compiledGrowth * int64(len(expression))
}
