/*
 * proto_wire.h
 *		Writing protobuf fields.
 *
 * proto_put_*() write at `at`, where the caller has made room, and return the end.
 * proto_append_*() make their own room, and leave the StringInfo unterminated.
 */
#ifndef RIVET_PROTO_WIRE_H
#define RIVET_PROTO_WIRE_H

#include "port/pg_bitutils.h"

#include "base/buffer.h"

#define PROTO_VARINT(number) ((uint32) (number) << 3)
#define PROTO_FIXED64(number) ((uint32) (number) << 3 | 1)
#define PROTO_BYTES(number) ((uint32) (number) << 3 | 2)
#define PROTO_FIXED32(number) ((uint32) (number) << 3 | 5)

/* The most that a tag and a varint take together. */
#define PROTO_HEADER_ROOM 15

static inline int
proto_varint_size(uint64 value)
{
	return (pg_leftmost_one_pos64(value | 1) * 9 + 73) / 64;
}

/* Of a length-delimited field whose contents take `length` bytes. */
static inline int
proto_field_size(int number, int length)
{
	return proto_varint_size(PROTO_BYTES(number)) + proto_varint_size(length) + length;
}

static inline char *
proto_put_varint(char *at, uint64 value)
{
	for (; value >= 0x80; value >>= 7)
		*at++ = (char) (value | 0x80);
	*at++ = (char) value;
	return at;
}

/* What precedes the `length` bytes of a string or a message. */
static inline char *
proto_put_header(char *at, int number, int length)
{
	return proto_put_varint(proto_put_varint(at, PROTO_BYTES(number)), length);
}

static inline char *
proto_put_integer(char *at, int number, int64 value)
{
	return proto_put_varint(proto_put_varint(at, PROTO_VARINT(number)), value);
}

static inline void
proto_append_header(StringInfo out, int number, int length)
{
	buffer_advance(out, proto_put_header(buffer_room(out, PROTO_HEADER_ROOM), number, length));
}

static inline void
proto_append_integer(StringInfo out, int number, int64 value)
{
	buffer_advance(out, proto_put_integer(buffer_room(out, PROTO_HEADER_ROOM), number, value));
}

static inline void
proto_append_bytes(StringInfo out, int number, const void *data, int length)
{
	proto_append_header(out, number, length);
	appendBinaryStringInfoNT(out, data, length);
}

static inline void
proto_append_string(StringInfo out, int number, const char *utf8)
{
	proto_append_bytes(out, number, utf8, (int) strlen(utf8));
}

#endif
