/*
 * parquet_plain.h
 *		Parquet's physical types, and values laid out in its PLAIN encoding.
 */
#ifndef RIVET_PARQUET_PLAIN_H
#define RIVET_PARQUET_PLAIN_H

#include <endian.h>

#include "row/datum.h"

/* Every buffer of values may be read, and scribbled on, this far past its end. */
#define PARQUET_PADDING 64

/* These are the format's own numbers. */
typedef enum ParquetType
{
	PARQUET_BOOLEAN = 0,
	PARQUET_INT32 = 1,
	PARQUET_INT64 = 2,
	PARQUET_FLOAT = 4,
	PARQUET_DOUBLE = 5,
	PARQUET_BYTE_ARRAY = 6,
	PARQUET_FIXED_BYTES = 7, /* only ever a decimal */
} ParquetType;

/* Values one after another.  A boolean takes a whole byte until its page is written. */
typedef struct ParquetValues
{
	ParquetType type;
	int width; /* 0 for byte arrays, each of which follows its length */
	const char *data;
	Size size;
} ParquetValues;

static inline uint32
parquet_load32(const char *at)
{
	uint32 bits;

	memcpy(&bits, at, sizeof(bits));
	return le32toh(bits);
}

static inline uint64
parquet_load64(const char *at)
{
	uint64 bits;

	memcpy(&bits, at, sizeof(bits));
	return le64toh(bits);
}

static inline void
parquet_store32(char *at, uint32 bits)
{
	bits = htole32(bits);
	memcpy(at, &bits, sizeof(bits));
}

static inline void
parquet_store64(char *at, uint64 bits)
{
	bits = htole64(bits);
	memcpy(at, &bits, sizeof(bits));
}

/* The bytes that the value at `at` takes. */
static inline Size
parquet_value_size(const char *at, int width)
{
	return width > 0 ? (Size) width : sizeof(uint32) + parquet_load32(at);
}

#endif
