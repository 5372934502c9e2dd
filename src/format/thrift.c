/*
 * thrift.c
 *		Writing Thrift's compact protocol, in which Parquet describes its files.
 */
#include "postgres.h"

#include "format/thrift.h"

#define MAX_NIBBLE 15

typedef struct OpenOffset
{
	int64 position;
	int64 value;
} OpenOffset;

static inline void
put_byte(Thrift *thrift, int byte)
{
	appendStringInfoCharMacro(thrift->out, (char) byte);
}

static void
put_varint(Thrift *thrift, uint64 value)
{
	StringInfo out = thrift->out;

	if (out->maxlen - out->len <= THRIFT_MAX_VARINT)
		enlargeStringInfo(out, THRIFT_MAX_VARINT);
	out->len = (int) (thrift_varint(out->data + out->len, value) - out->data);
}

static void
put_field(Thrift *thrift, int id, ThriftType type)
{
	int *last_id = &thrift->last_id[thrift->depth];

	if (id == THRIFT_ELEMENT)
		return;
	Assert(id > *last_id && id - *last_id <= MAX_NIBBLE);
	put_byte(thrift, (id - *last_id) << 4 | (int) type);
	*last_id = id;
}

static void
put_integer(Thrift *thrift, int id, ThriftType type, int64 value)
{
	put_field(thrift, id, type);
	put_varint(thrift, (uint64) value << 1 ^ (uint64) (value >> 63));
}

void
thrift_bool(Thrift *thrift, int id, bool value)
{
	put_field(thrift, id, value ? THRIFT_TRUE : THRIFT_FALSE);
}

void
thrift_byte(Thrift *thrift, int id, int8 value)
{
	put_field(thrift, id, THRIFT_BYTE);
	put_byte(thrift, value);
}

void
thrift_i32(Thrift *thrift, int id, int32 value)
{
	put_integer(thrift, id, THRIFT_I32, value);
}

void
thrift_i64(Thrift *thrift, int id, int64 value)
{
	put_integer(thrift, id, THRIFT_I64, value);
}

void
thrift_offset(Thrift *thrift, int id, int64 value)
{
	put_field(thrift, id, THRIFT_I64);
	appendBinaryStringInfo(thrift->offsets, (char *) &(OpenOffset){thrift->out->len, value},
						   sizeof(OpenOffset));
}

void
thrift_place(StringInfo out, const Thrift *unplaced, int64 shift)
{
	const OpenOffset *offsets = (OpenOffset *) unplaced->offsets->data;
	const char *text = unplaced->out->data;
	int copied = 0;

	for (size_t i = 0; i < unplaced->offsets->len / sizeof(OpenOffset); i++)
	{
		appendBinaryStringInfoNT(out, text + copied, (int) offsets[i].position - copied);
		thrift_i64(&(Thrift){out}, THRIFT_ELEMENT, offsets[i].value + shift);
		copied = (int) offsets[i].position;
	}
	appendBinaryStringInfoNT(out, text + copied, unplaced->out->len - copied);
}

void
thrift_binary(Thrift *thrift, int id, const void *data, int length)
{
	put_field(thrift, id, THRIFT_BINARY);
	put_varint(thrift, length);
	appendBinaryStringInfoNT(thrift->out, data, length);
}

void
thrift_string(Thrift *thrift, int id, const char *text)
{
	thrift_binary(thrift, id, text, (int) strlen(text));
}

void
thrift_list(Thrift *thrift, int id, ThriftType element, int count)
{
	put_field(thrift, id, THRIFT_LIST);
	put_byte(thrift, Min(count, MAX_NIBBLE) << 4 | (int) element);
	if (count >= MAX_NIBBLE)
		put_varint(thrift, count);
}

void
thrift_begin(Thrift *thrift, int id)
{
	put_field(thrift, id, THRIFT_STRUCT);
	Assert(thrift->depth + 1 < THRIFT_MAX_DEPTH);
	thrift->last_id[++thrift->depth] = 0;
}

void
thrift_end(Thrift *thrift)
{
	put_byte(thrift, 0);
	thrift->depth--;
}

void
thrift_empty_struct(Thrift *thrift, int id)
{
	thrift_begin(thrift, id);
	thrift_end(thrift);
}
