package sortedrun

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
)

type testFile struct{ *bytes.Reader }

func (testFile) Salt(position int64) uint32 { return uint32(position) }
func (testFile) Damaged(cause error) error  { return cause }

const testBlocks, testBlockRecords = 1000, 8

func writeNumbers(reuse bool) Reader[uint64] {
	format := &Format[uint64]{RecordBytes: 8, BlockRecords: testBlockRecords, ReuseBlock: reuse,
		Append: binary.BigEndian.AppendUint64, Parse: binary.BigEndian.Uint64}
	var out bytes.Buffer
	w := format.NewWriter(&out, testFile{}.Salt)
	for number := range uint64(testBlocks * testBlockRecords) {
		w.Add(number)
	}
	return format.NewReader(testFile{bytes.NewReader(out.Bytes())}, testBlocks*testBlockRecords)
}

func TestNoBlockNeedsMemoryOfItsOwn(t *testing.T) {
	allocations := testing.AllocsPerRun(3, func() {
		r := writeNumbers(true)
		for i := range r.Len() {
			if number, err := r.At(i); err != nil || number != uint64(i) {
				t.Fatal(i, number, err)
			}
		}
	})
	require.Less(t, allocations, float64(testBlocks)) // under the race detector, the pool drops some buffers
}

func TestACopyOfAReaderReadsOnByItself(t *testing.T) {
	r := writeNumbers(false)
	_, err := r.At(0)
	require.NoError(t, err)
	copied := r
	_, err = copied.At(testBlockRecords)
	require.NoError(t, err)
	number, err := r.At(1)
	require.NoError(t, err)
	require.EqualValues(t, 1, number)
}
