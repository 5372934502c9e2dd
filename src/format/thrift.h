/*
 * thrift.h
 *		Writing Thrift's compact protocol, in which Parquet describes its files.
 */
#ifndef RIVET_THRIFT_H
#define RIVET_THRIFT_H

#include "lib/stringinfo.h"

#define THRIFT_MAX_DEPTH 8
#define THRIFT_MAX_VARINT 10

/* In place of a field's id: the value is a list's element, or stands alone. */
#define THRIFT_ELEMENT 0

typedef enum ThriftType
{
	THRIFT_TRUE = 1,
	THRIFT_FALSE = 2,
	THRIFT_BYTE = 3,
	THRIFT_I32 = 5,
	THRIFT_I64 = 6,
	THRIFT_BINARY = 8,
	THRIFT_LIST = 9,
	THRIFT_STRUCT = 12,
} ThriftType;

/* Begin with only `out` set.  A struct's field ids must rise, by at most 15 at a time. */
typedef struct Thrift
{
	StringInfo out;
	StringInfo offsets; /* only for thrift_offset() */
	int depth;
	int last_id[THRIFT_MAX_DEPTH];
} Thrift;

extern void thrift_bool(Thrift *thrift, int id, bool value);
extern void thrift_byte(Thrift *thrift, int id, int8 value);
extern void thrift_i32(Thrift *thrift, int id, int32 value);
extern void thrift_i64(Thrift *thrift, int id, int64 value);
extern void thrift_binary(Thrift *thrift, int id, const void *data, int length);
extern void thrift_string(Thrift *thrift, int id, const char *text);

/* An i64 whose value is left out of `out`, until thrift_place() copies that and adds `shift`. */
extern void thrift_offset(Thrift *thrift, int id, int64 value);
extern void thrift_place(StringInfo out, const Thrift *unplaced, int64 shift);

/* Exactly `count` elements must follow. */
extern void thrift_list(Thrift *thrift, int id, ThriftType element, int count);

extern void thrift_begin(Thrift *thrift, int id);
extern void thrift_end(Thrift *thrift);
extern void thrift_empty_struct(Thrift *thrift, int id);

static inline char *
thrift_varint(char *at, uint64 value)
{
	for (; value >= 0x80; value >>= 7)
		*at++ = (char) (value | 0x80);
	*at++ = (char) value;
	return at;
}

#endif
