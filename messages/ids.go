package messages

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
)

// AppendOffsetID appends the id that names a message by its broker and log
// offset: 32 upper-case hex digits, or 56 for an IPv6 broker.
func AppendOffsetID(dst []byte, broker netip.AddrPort, logOffset int64) []byte {
	var raw [28]byte
	return appendHex(dst, be.AppendUint64(appendHost(raw[:0], broker), uint64(logOffset)))
}

// NewUniqueID makes a value for PropertyUniqueID: 32 hex digits, 120 bits of them random.
// mqadmin first tries any id as an offset id, and dials the address in it. Here
// the port's place holds no port, so it moves on at once.
func NewUniqueID() string { return UniqueIDFrom(rand.Uint64) }

// UniqueIDFrom is NewUniqueID with its source of chance handed in.
func UniqueIDFrom(random func() uint64) string {
	text := UniqueIDText(random(), random())
	return string(text[:])
}

// UniqueIDText makes a unique id of two random numbers, for a sender that seldom needs it as a string.
func UniqueIDText(first, second uint64) (text [32]byte) {
	var raw [16]byte
	be.PutUint64(raw[:], first|0xFF<<24)
	be.PutUint64(raw[8:], second)
	appendHex(text[:0], raw[:])
	return text
}

func appendHex(dst, raw []byte) []byte {
	const digits = "0123456789ABCDEF"
	for _, b := range raw {
		dst = append(dst, digits[b>>4], digits[b&15])
	}
	return dst
}

// ParseOffsetID is the reverse of AppendOffsetID.
func ParseOffsetID(id string) (broker netip.AddrPort, logOffset int64, err error) {
	raw, err := hex.DecodeString(id)
	if err != nil || len(raw) != 16 && len(raw) != 28 {
		return broker, 0, fmt.Errorf("%.64q is not an offset id, which has 32 or 56 hex digits", id)
	}
	split := len(raw) - 8
	return readHost(raw[:split]), int64(be.Uint64(raw[split:])), nil
}

// appendHost writes 4 or 16 address bytes and a 4-byte port.
func appendHost(dst []byte, host netip.AddrPort) []byte {
	switch addr := host.Addr().Unmap(); {
	case addr.Is6():
		raw := addr.As16()
		dst = append(dst, raw[:]...)
	case addr.Is4():
		raw := addr.As4()
		dst = append(dst, raw[:]...)
	default:
		dst = append(dst, 0, 0, 0, 0)
	}
	return be.AppendUint32(dst, uint32(host.Port()))
}

func readHost(raw []byte) netip.AddrPort {
	split := len(raw) - 4
	addr, _ := netip.AddrFromSlice(raw[:split])
	return netip.AddrPortFrom(addr, uint16(be.Uint32(raw[split:])))
}

func isIPv6(host netip.AddrPort) bool { return host.Addr().Unmap().Is6() }

const (
	accountIDBytes = 8
	accountMarker  = ";account="
)

// AccountID names an account where other accounts can read it. It is a digest, so that it does not show the access key.
func AccountID(accessKey string) string {
	digest := sha256.Sum256([]byte("troupe account\n" + accessKey))
	return hex.EncodeToString(digest[:accountIDBytes])
}

// ReplyAddress is the value of PropertyReplyTo for a client of one account.
func ReplyAddress(clientID, accountID string) string { return clientID + accountMarker + accountID }

// SplitReplyAddress undoes ReplyAddress. For a bare client id the account id is empty.
func SplitReplyAddress(address string) (clientID, accountID string) {
	at := len(address) - len(accountMarker) - hex.EncodedLen(accountIDBytes)
	if at < 0 || !strings.HasPrefix(address[at:], accountMarker) {
		return address, ""
	}
	return address[:at], address[at+len(accountMarker):]
}
