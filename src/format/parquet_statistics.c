/*
 * parquet_statistics.c
 *		The bounds of a column chunk's values, by which readers skip row groups.
 */
#include "postgres.h"

#include "port/pg_bswap.h"

#include "format/parquet_statistics.h"

#define FLOAT_INFINITY 0x7F800000
#define DOUBLE_INFINITY INT64CONST(0x7FF0000000000000)
#define SIGN_BIT (UINT64CONST(1) << 63)

/* The ids of Statistics' fields. */
enum
{
	NULL_COUNT = 3,
	MAX_VALUE = 5,
	MIN_VALUE = 6,
	IS_MAX_VALUE_EXACT = 7,
	IS_MIN_VALUE_EXACT = 8,
};

/* Makes a float's sign-extended bits order as the float does, and undoes that.  -0 becomes -1. */
static inline int64
turn_float(int64 bits, ParquetType type)
{
	return bits ^ (bits >> 63 & (type == PARQUET_FLOAT ? PG_INT32_MAX : PG_INT64_MAX));
}

static pg_attribute_always_inline void
add_numbers(ParquetStatistics *statistics, const ParquetValues *values, ParquetType type, int width)
{
	int64 least = statistics->has_bounds ? statistics->least : PG_INT64_MAX;
	int64 greatest = statistics->has_bounds ? statistics->greatest : PG_INT64_MIN;
	const char *end = values->data + values->size;

	for (const char *at = values->data; at < end; at += width)
	{
		int64 number = width == 1	? (uint8) *at
					   : width == 4 ? (int32) parquet_load32(at)
									: (int64) parquet_load64(at);

		if (type == PARQUET_FLOAT || type == PARQUET_DOUBLE)
			number = turn_float(number, type);
		least = Min(least, number);
		greatest = Max(greatest, number);
	}
	statistics->least = least;
	statistics->greatest = greatest;
}

/* The first eight bytes as a number, which settles most comparisons.  `sign` suits a decimal. */
static inline uint64
prefix_of(Span value, uint64 sign)
{
	uint64 prefix = pg_bswap64(parquet_load64(value.data)) ^ sign;

	return value.length >= 8 ? prefix : prefix & ~(PG_UINT64_MAX >> 8 * value.length);
}

static inline Span
span_of(const ParquetBound *bound)
{
	return (Span){bound->data, bound->length};
}

/* For values whose prefixes are equal. */
static int
compare(Span value, const ParquetBound *bound)
{
	int length = Min(value.length, (int) sizeof(bound->data));
	int order = memcmp(value.data, bound->data, Min(length, bound->length));

	return order != 0 ? order : length - bound->length;
}

static void
set_bound(ParquetBound *bound, Span value)
{
	bound->length = Min(value.length, (int) sizeof(bound->data));
	memcpy(bound->data, value.data, bound->length);
}

static inline Span
value_at(const char *at, int width)
{
	return width > 0 ? (Span){at, width} : (Span){at + sizeof(uint32), (int) parquet_load32(at)};
}

static void
add_strings(ParquetStatistics *statistics, const ParquetValues *values)
{
	uint64 sign = values->type == PARQUET_FIXED_BYTES ? SIGN_BIT : 0;
	const char *end = values->data + values->size;
	int width = values->width;
	uint64 first;
	uint64 last;

	if (!statistics->has_bounds)
	{
		set_bound(&statistics->first, value_at(values->data, width));
		statistics->last = statistics->first;
	}
	first = prefix_of(span_of(&statistics->first), sign);
	last = prefix_of(span_of(&statistics->last), sign);

	for (const char *at = values->data; at < end; at += parquet_value_size(at, width))
	{
		Span value = value_at(at, width);
		uint64 prefix = prefix_of(value, sign);

		if (unlikely(prefix <= first) && (prefix < first || compare(value, &statistics->first) < 0))
		{
			set_bound(&statistics->first, value);
			first = prefix;
		}
		if (unlikely(prefix >= last) && (prefix > last || compare(value, &statistics->last) > 0))
		{
			set_bound(&statistics->last, value);
			last = prefix;
		}
	}
}

void
parquet_statistics_add(ParquetStatistics *statistics, const ParquetValues *values)
{
	if (values->size == 0)
		return;
	switch (values->type)
	{
		case PARQUET_BOOLEAN:
			add_numbers(statistics, values, PARQUET_BOOLEAN, 1);
			break;
		case PARQUET_INT32:
			add_numbers(statistics, values, PARQUET_INT32, 4);
			break;
		case PARQUET_INT64:
			add_numbers(statistics, values, PARQUET_INT64, 8);
			break;
		case PARQUET_FLOAT:
			add_numbers(statistics, values, PARQUET_FLOAT, 4);
			break;
		case PARQUET_DOUBLE:
			add_numbers(statistics, values, PARQUET_DOUBLE, 8);
			break;
		case PARQUET_BYTE_ARRAY:
		case PARQUET_FIXED_BYTES:
			add_strings(statistics, values);
			break;
	}
	statistics->has_bounds = true;
}

static void
write_bounds(Thrift *thrift, Span least, Span greatest, bool least_exact, bool greatest_exact)
{
	thrift_binary(thrift, MAX_VALUE, greatest.data, greatest.length);
	thrift_binary(thrift, MIN_VALUE, least.data, least.length);
	thrift_bool(thrift, IS_MAX_VALUE_EXACT, greatest_exact);
	thrift_bool(thrift, IS_MIN_VALUE_EXACT, least_exact);
}

static void
write_numbers(Thrift *thrift, int64 least, int64 greatest, int width)
{
	char bytes[2][sizeof(int64)];

	parquet_store64(bytes[0], least);
	parquet_store64(bytes[1], greatest);
	write_bounds(thrift, (Span){bytes[0], width}, (Span){bytes[1], width}, true, true);
}

/*
 * Engines disagree on where NaN sorts, so bounds beside one would make some skip rows that match.
 * The format wants a bound of zero to cover both of its signs.
 */
static void
write_floats(Thrift *thrift, int64 least, int64 greatest, ParquetType type)
{
	int64 infinity = type == PARQUET_FLOAT ? FLOAT_INFINITY : DOUBLE_INFINITY;

	if (greatest > infinity || least < ~infinity)
		return;
	write_numbers(thrift, turn_float(least == 0 ? -1 : least, type),
				  turn_float(greatest == -1 ? 0 : greatest, type), type == PARQUET_FLOAT ? 4 : 8);
}

static inline bool
is_continuation(char byte)
{
	return (byte & 0xC0) == 0x80;
}

/* Returns whether the bound is still whole. */
static bool
cut(ParquetBound *bound, bool is_text)
{
	if (bound->length <= PARQUET_BOUND_LENGTH)
		return true;
	bound->length = PARQUET_BOUND_LENGTH;
	while (is_text && bound->length > 0 && is_continuation(bound->data[bound->length]))
		bound->length--;
	return false;
}

/* Makes a bound that was cut greater than all that begins with it, if that can be done. */
static bool
raise_bound(ParquetBound *bound, bool is_text)
{
	bool ends_character = true;

	for (; bound->length > 0; bound->length--)
	{
		char *byte = &bound->data[bound->length - 1];
		int highest = !is_text ? 0xFF : is_continuation(*byte) ? 0xBF : 0x7F;

		if (ends_character && (uint8) *byte < highest)
		{
			(*byte)++;
			return true;
		}
		ends_character = !is_text || !is_continuation(*byte);
	}
	return false;
}

static void
write_strings(Thrift *thrift, ParquetBound first, ParquetBound last, bool is_text)
{
	bool first_exact = cut(&first, is_text);
	bool last_exact = cut(&last, is_text);

	if (last_exact || raise_bound(&last, is_text))
		write_bounds(thrift, span_of(&first), span_of(&last), first_exact, last_exact);
}

void
parquet_statistics_write(const ParquetStatistics *statistics, ParquetType type, bool is_text,
						 Thrift *thrift)
{
	thrift_i64(thrift, NULL_COUNT, statistics->nulls);
	if (!statistics->has_bounds)
		return;
	if (type == PARQUET_BYTE_ARRAY || type == PARQUET_FIXED_BYTES)
		write_strings(thrift, statistics->first, statistics->last, is_text);
	else if (type == PARQUET_FLOAT || type == PARQUET_DOUBLE)
		write_floats(thrift, statistics->least, statistics->greatest, type);
	else
		write_numbers(thrift, statistics->least, statistics->greatest,
					  type == PARQUET_BOOLEAN ? 1
					  : type == PARQUET_INT32 ? 4
											  : 8);
}
