/*
 * parquet_rle.c
 *		Parquet's hybrid of runs and packed bits, for levels and dictionary indexes.
 *
 * Each routine is written once for numbers of any `size`, and inlined for the two that exist.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "format/parquet_plain.h"
#include "format/parquet_rle.h"
#include "format/thrift.h"

/* Numbers are packed eight at a time. */
#define GROUP 8

/* A run must save this many bits to pay for its header, and for that of the numbers after it. */
#define MIN_RUN_BITS 64

static pg_attribute_always_inline uint32
number_at(const char *numbers, Size size, Size index)
{
	return size == 1 ? (uint8) numbers[index] : ((const uint32 *) numbers)[index];
}

static pg_attribute_always_inline char *
pack(char *out, const char *numbers, Size size, Size count, int bit_width)
{
	char *end = out + (count + GROUP - 1) / GROUP * bit_width;
	uint64 pending = 0;
	int npending = 0;
	Size i = 0;

	/* The product gathers the lowest bit of each byte in the highest byte. */
	for (; size == 1 && bit_width == 1 && i + GROUP <= count; i += GROUP)
		*out++ = (char) (parquet_load64(numbers + i) * UINT64CONST(0x0102040810204080) >> 56);
	for (; i < count; i++)
	{
		pending |= (uint64) number_at(numbers, size, i) << npending;
		npending += bit_width;
		parquet_store64(out, pending);
		out += npending >> 3;
		pending >>= npending & ~7;
		npending &= 7;
	}
	out += npending > 0;
	memset(out, 0, end - out);
	return end;
}

static pg_attribute_always_inline char *
put_packed(char *out, const char *numbers, Size size, Size count, int bit_width)
{
	if (count == 0)
		return out;
	out = thrift_varint(out, (count + GROUP - 1) / GROUP << 1 | 1);
	return pack(out, numbers, size, count, bit_width);
}

/* How many numbers equal the first.  Fewer than a group count as one, unless they are the last. */
static pg_attribute_always_inline Size
run_length(const char *numbers, Size size, Size count)
{
	Size length = 1;

	while (length + GROUP <= count &&
		   memcmp(numbers + (length - 1) * size, numbers + length * size, GROUP * size) == 0)
		length += GROUP;
	if (length == 1 && count > GROUP)
		return 1;
	while (length < count && number_at(numbers, size, length) == number_at(numbers, size, 0))
		length++;
	return length;
}

/* A run can begin only where the packed numbers before it fill their last group. */
static pg_attribute_always_inline char *
encode(char *out, const char *numbers, Size size, Size count, int bit_width)
{
	Size done = 0;

	for (Size at = 0; at < count;)
	{
		Size run = run_length(numbers + at * size, size, count - at);

		if (run * bit_width < MIN_RUN_BITS && run < count - done)
		{
			at += TYPEALIGN(GROUP, run);
			continue;
		}
		out = put_packed(out, numbers + done * size, size, at - done, bit_width);
		out = thrift_varint(out, run << 1);
		parquet_store32(out, number_at(numbers, size, at));
		out += (bit_width + 7) / 8;
		done = at += run;
	}
	return put_packed(out, numbers + done * size, size, count - done, bit_width);
}

int
parquet_bit_width(uint32 greatest)
{
	return pg_leftmost_one_pos32(greatest | 1) + 1;
}

Size
parquet_rle_room(Size count, int bit_width)
{
	return (count / GROUP + 1) * (bit_width + 1) + PARQUET_PADDING;
}

char *
parquet_rle_levels(char *out, const uint8 *levels, Size count, int bit_width)
{
	return encode(out, (const char *) levels, sizeof(uint8), count, bit_width);
}

char *
parquet_rle_indexes(char *out, const uint32 *indexes, Size count, int bit_width)
{
	return encode(out, (const char *) indexes, sizeof(uint32), count, bit_width);
}

char *
parquet_pack_booleans(char *out, const uint8 *booleans, Size count)
{
	return pack(out, (const char *) booleans, sizeof(uint8), count, 1);
}
