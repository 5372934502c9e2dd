/*
 * wire.h
 *		Reading Spanner's results in place: protobuf fields, and google.protobuf.Value.
 *
 * Every length is checked against the enclosing message, and a malformed one raises an error.
 */
#ifndef RIVET_SPANNER_WIRE_H
#define RIVET_SPANNER_WIRE_H

#include "port/pg_bswap.h"

#include "base/compat.h"

/* Of types and of lists.  Spanner itself allows 15 levels of structs. */
#define WIRE_MAX_DEPTH 64

#define WIRE_VARINT(number) ((number) << 3)
#define WIRE_FIXED64(number) ((number) << 3 | 1)
#define WIRE_BYTES(number) ((number) << 3 | 2)
#define WIRE_FIXED32(number) ((number) << 3 | 5)

#define WIRE_LIST_ELEMENT WIRE_BYTES(1)

/* Bytes that are still to be read. */
typedef struct Wire
{
	const char *at;
	const char *end;
} Wire;

/* Each is the tag of its field in a Value. */
typedef enum ValueKind
{
	VALUE_NULL = WIRE_VARINT(1),
	VALUE_NUMBER = WIRE_FIXED64(2),
	VALUE_STRING = WIRE_BYTES(3),
	VALUE_BOOL = WIRE_VARINT(4),
	VALUE_LIST = WIRE_BYTES(6),
} ValueKind;

typedef struct SpannerValue
{
	ValueKind kind;
	Wire body; /* a string's bytes, a list's elements, or the encoded number or boolean */
} SpannerValue;

/* `problem` is a sentence. */
pg_noreturn extern void wire_malformed(const char *problem);

extern uint64 wire_long_varint(Wire *wire);

static inline Wire
wire_of(const void *data, size_t size)
{
	return (Wire){data, (const char *) data + size};
}

static inline size_t
wire_size(Wire wire)
{
	return wire.end - wire.at;
}

static inline bool
wire_equals(Wire wire, const char *text)
{
	return wire_size(wire) == strlen(text) && memcmp(wire.at, text, strlen(text)) == 0;
}

static pg_attribute_always_inline uint64
wire_varint(Wire *wire)
{
	Wire rest = *wire; /* so that the caller's position can stay in registers */
	uint64 value;

	if (likely(wire->at < wire->end && !IS_HIGHBIT_SET(*wire->at)))
		return (uint8) *wire->at++;
	value = wire_long_varint(&rest);
	wire->at = rest.at;
	return value;
}

/* The value of a varint field's body. */
static inline uint64
wire_integer(Wire body)
{
	return wire_varint(&body);
}

/* The value of a VALUE_NUMBER's body. */
static inline double
wire_double(Wire body)
{
	uint64 bits;
	double number;

	memcpy(&bits, body.at, sizeof(bits));
#ifdef WORDS_BIGENDIAN
	bits = pg_bswap64(bits);
#endif
	memcpy(&number, &bits, sizeof(number));
	return number;
}

/* Reads a field, and returns its tag. */
static pg_attribute_always_inline uint64
wire_field(Wire *wire, Wire *body)
{
	uint64 tag = wire_varint(wire);
	uint64 size;

	if (likely((tag & 7) == WIRE_BYTES(0)))
		size = wire_varint(wire);
	else if ((tag & 7) == WIRE_VARINT(0))
	{
		Wire rest = *wire;

		wire_varint(&rest);
		size = rest.at - wire->at;
	}
	else if ((tag & 7) == WIRE_FIXED64(0))
		size = 8;
	else if ((tag & 7) == WIRE_FIXED32(0))
		size = 4;
	else
		wire_malformed("A field has an unknown encoding.");

	if (unlikely(size > wire_size(*wire)))
		wire_malformed("A field is longer than its message.");
	*body = wire_of(wire->at, size);
	wire->at += size;
	return tag;
}

/* Skips to the next field with this tag, and reads it. */
static pg_attribute_always_inline bool
wire_find(Wire *wire, uint64 tag, Wire *body)
{
	while (wire->at < wire->end)
	{
		if (wire_field(wire, body) == tag)
			return true;
	}
	return false;
}

/* Reads the next Value of a repeated field. */
static pg_attribute_always_inline bool
wire_next_value(Wire *wire, uint64 tag, SpannerValue *value)
{
	Wire message;
	uint64 kind;

	if (!wire_find(wire, tag, &message))
		return false;
	kind = wire_field(&message, &value->body);
	if (unlikely(message.at != message.end ||
				 (kind != VALUE_STRING && kind != VALUE_NULL && kind != VALUE_NUMBER &&
				  kind != VALUE_BOOL && kind != VALUE_LIST)))
		wire_malformed("A value is of no known kind.");
	value->kind = (ValueKind) kind;
	return true;
}

#endif
