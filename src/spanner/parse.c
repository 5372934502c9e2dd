/*
 * parse.c
 *		The texts in which Spanner sends its scalar values.
 *
 * PostgreSQL's input functions would double the cost of a pull, and they round nanoseconds up.
 */
#include "postgres.h"

#include "common/int.h"
#include "utils/datetime.h"
#include "utils/float.h"

#include "base/compat.h"
#include "spanner/parse.h"

/* A numeric as it is stored on disk, a form that pg_upgrade keeps from changing. */
#define STORED_DIGITS 4 /* decimal digits in each 16-bit group */
#define STORED_NAN 0xC000
#define STORED_LONG_NEGATIVE 0x4000
#define STORED_SHORT 0x8000
#define STORED_SHORT_NEGATIVE 0x2000
#define STORED_SHORT_SCALE_SHIFT 7
#define STORED_SHORT_WEIGHT_MASK 0x7F
#define STORED_SHORT_MAX 63 /* of the scale, and of the weight either way */
#define STORED_MAX_WHOLE_DIGITS 131072
#define STORED_MAX_SCALE 16383

/* A number's digits, without leading or trailing zeros.  A point may stand among them. */
typedef struct Decimal
{
	bool negative;
	Wire digits; /* empty for zero */
	int64 high;	 /* the first digit's power of ten */
	int64 low;	 /* the last one's */
	int64 scale; /* as written */
} Decimal;

static inline bool
is_digit(char c)
{
	return (uint8) (c - '0') <= 9;
}

static inline bool
take(Wire *text, char c)
{
	if (text->at == text->end || *text->at != c)
		return false;
	text->at++;
	return true;
}

static inline Wire
take_digits(Wire *text)
{
	const char *start = text->at;

	while (text->at < text->end && is_digit(*text->at))
		text->at++;
	return (Wire){start, text->at};
}

/* Takes 1 to 19 digits, which cannot overflow. */
static inline bool
take_unsigned(Wire *text, uint64 *result)
{
	const char *start = text->at;
	uint64 value = 0;

	while (text->at < text->end && is_digit(*text->at))
		value = value * 10 + (*text->at++ - '0');
	*result = value;
	return text->at > start && text->at - start <= 19;
}

/* Takes the 1 to 9 digits after a second's point. */
static inline bool
take_nanoseconds(Wire *text, int *result)
{
	static const int units[] = {0, 100000000, 10000000, 1000000, 100000, 10000, 1000, 100, 10, 1};
	const char *start = text->at;
	uint64 value;

	if (!take_unsigned(text, &value) || text->at - start > 9)
		return false;
	*result = (int) value * units[text->at - start];
	return true;
}

/* Negative unless both are digits. */
static inline int
two_digits(const char *text)
{
	return is_digit(text[0]) && is_digit(text[1]) ? (text[0] - '0') * 10 + (text[1] - '0') : -10000;
}

bool
spanner_parse_int64(Wire text, int64 *result)
{
	bool negative = take(&text, '-');
	uint64 value;

	if (!take_unsigned(&text, &value) || text.at != text.end ||
		value > (uint64) PG_INT64_MAX + negative)
		return false;
	*result = (int64) (negative ? 0 - value : value);
	return true;
}

bool
spanner_parse_float(const SpannerValue *value, double *result)
{
	if (value->kind == VALUE_NUMBER)
	{
		*result = wire_double(value->body);
		return true;
	}
	if (wire_equals(value->body, "NaN"))
		*result = get_float8_nan();
	else if (wire_equals(value->body, "Infinity"))
		*result = get_float8_infinity();
	else if (wire_equals(value->body, "-Infinity"))
		*result = -get_float8_infinity();
	else
		return false;
	return value->kind == VALUE_STRING;
}

bool
spanner_parse_date(Wire text, DateADT *result)
{
	int year;
	int month;
	int day;

	if (wire_size(text) != 10 || text.at[4] != '-' || text.at[7] != '-')
		return false;
	year = two_digits(text.at) * 100 + two_digits(text.at + 2);
	month = two_digits(text.at + 5);
	day = two_digits(text.at + 8);
	if (year < 1 || month < 1 || month > MONTHS_PER_YEAR || day < 1 ||
		(day > 28 && day > day_tab[isleap(year)][month - 1]))
		return false;
	*result = date2j(year, month, day) - POSTGRES_EPOCH_JDATE;
	return true;
}

bool
spanner_parse_timestamp(Wire text, TimestampTz *result, int *nanos)
{
	DateADT date;
	int hour;
	int minute;
	int second;
	int fraction = 0;

	if (wire_size(text) < 20 || !spanner_parse_date(wire_of(text.at, 10), &date) ||
		text.at[10] != 'T' || text.at[13] != ':' || text.at[16] != ':')
		return false;
	hour = two_digits(text.at + 11);
	minute = two_digits(text.at + 14);
	second = two_digits(text.at + 17);
	text.at += 19;
	if (hour < 0 || hour >= HOURS_PER_DAY || minute < 0 || minute >= MINS_PER_HOUR || second < 0 ||
		second >= SECS_PER_MINUTE || (take(&text, '.') && !take_nanoseconds(&text, &fraction)) ||
		!wire_equals(text, "Z"))
		return false;

	*result = date * USECS_PER_DAY + hour * USECS_PER_HOUR + minute * USECS_PER_MINUTE +
			  second * USECS_PER_SEC + fraction / 1000;
	*nanos = fraction % 1000;
	return true;
}

static bool
add_product(int64 *sum, int64 count, int64 unit)
{
	int64 product;

	return !pg_mul_s64_overflow(count, unit, &product) && !pg_add_s64_overflow(*sum, product, sum);
}

/* ISO 8601, where each part has its own sign: P1Y-2M3DT4H5M-6.5S. */
bool
spanner_parse_interval(Wire text, Interval *result, int *nanos)
{
	int64 months = 0;
	int64 days = 0;
	int64 time = 0;
	const struct
	{
		char letter;
		int64 *sum;
		int64 unit;
	} parts[] = {
		{'Y', &months, MONTHS_PER_YEAR},
		{'M', &months, 1},
		{'D', &days, 1},
		{'H', &time, USECS_PER_HOUR},
		{'M', &time, USECS_PER_MINUTE},
		{'S', &time, USECS_PER_SEC},
	};
	bool in_time = false;

	*nanos = 0;
	if (!take(&text, 'P') || text.at == text.end)
		return false;
	for (size_t i = 0; i < lengthof(parts); i++)
	{
		Wire rest;
		int64 sign;
		uint64 count;
		int fraction = 0;

		if (parts[i].sum == &time && !in_time && !(in_time = take(&text, 'T')))
			break;
		rest = text;
		sign = take(&rest, '-') ? -1 : 1;
		if (!take_unsigned(&rest, &count) && (count != 0 || parts[i].letter != 'S'))
			continue;
		if (parts[i].letter == 'S' && (take(&rest, '.') || take(&rest, ',')) &&
			!take_nanoseconds(&rest, &fraction))
			return false;
		if (!take(&rest, parts[i].letter))
			continue;
		if (count > PG_INT64_MAX ||
			!add_product(parts[i].sum, sign * (int64) count, parts[i].unit) ||
			!add_product(&time, sign, fraction / 1000))
			return false;
		*nanos = fraction % 1000;
		text = rest;
	}
	*result = (Interval){.time = time, .day = (int32) days, .month = (int32) months};
	return text.at == text.end && result->day == days && result->month == months;
}

bool
spanner_parse_uuid(Wire text, pg_uuid_t *result)
{
	/* A digit's value, with 16 added to mark it as one. */
	static const uint8 hex[256] = {
		['0'] = 16, 17, 18, 19, 20, 21,			22, 23, 24, 25, ['a'] = 26,
		27,			28, 29, 30, 31, ['A'] = 26, 27, 28, 29, 30, 31,
	};
	static const uint8 places[UUID_LEN] = {0,  2,  4,  6,  9,  11, 14, 16,
										   19, 21, 24, 26, 28, 30, 32, 34};
	const uint8 *at = (const uint8 *) text.at;
	uint8 marks = 16;

	if (wire_size(text) != 36 || at[8] != '-' || at[13] != '-' || at[18] != '-' || at[23] != '-')
		return false;
	for (int i = 0; i < UUID_LEN; i++)
	{
		uint8 high = hex[at[places[i]]];
		uint8 low = hex[at[places[i] + 1]];

		marks &= high & low;
		result->data[i] = (uint8) (high << 4 | (low & 15));
	}
	return marks != 0;
}

static bool
read_decimal(Wire text, Decimal *decimal)
{
	bool negative = take(&text, '-');
	Wire whole = take_digits(&text);
	Wire fraction = take(&text, '.') ? take_digits(&text) : wire_of(text.at, 0);
	Wire digits = {whole.at, fraction.end};
	int64 exponent = 0;

	if (take(&text, 'e') || take(&text, 'E'))
	{
		take(&text, '+');
		if (!spanner_parse_int64(text, &exponent) || exponent != (int32) exponent)
			return false;
	}
	else if (text.at != text.end)
		return false;

	decimal->high = exponent + (int64) wire_size(whole) - 1;
	decimal->low = exponent - (int64) wire_size(fraction);
	decimal->scale = Max(-decimal->low, 0);
	for (; digits.at < digits.end && *digits.at <= '0'; digits.at++)
		decimal->high -= *digits.at == '0';
	for (; digits.at < digits.end && digits.end[-1] <= '0'; digits.end--)
		decimal->low += digits.end[-1] == '0';
	if (digits.at == digits.end)
		decimal->high = decimal->low = 0;
	decimal->digits = digits;
	decimal->negative = negative && digits.at < digits.end;
	return wire_size(whole) + wire_size(fraction) > 0;
}

/* The power of 10000 that holds this power of ten. */
static inline int
group_of(int64 power)
{
	return (int) (power >= 0 ? power : power - (STORED_DIGITS - 1)) / STORED_DIGITS;
}

static uint16 *
allocate_numeric(int nwords, Datum *result)
{
	size_t size = VARHDRSZ + sizeof(uint16) * nwords;
	struct varlena *numeric = palloc(size);

	SET_VARSIZE(numeric, size);
	*result = PointerGetDatum(numeric);
	return (uint16 *) VARDATA(numeric);
}

static Datum
store_decimal(const Decimal *decimal)
{
	static const int tens[STORED_DIGITS] = {1, 10, 100, 1000};
	int weight = group_of(decimal->high);
	int ngroups = wire_size(decimal->digits) > 0 ? weight - group_of(decimal->low) + 1 : 0;
	bool is_short = decimal->scale <= STORED_SHORT_MAX && abs(weight) <= STORED_SHORT_MAX;
	int place = (int) decimal->high - weight * STORED_DIGITS;
	int group = 0;
	Datum result;
	uint16 *out = allocate_numeric((is_short ? 1 : 2) + ngroups, &result);

	if (is_short)
		*out++ = STORED_SHORT | (decimal->negative ? STORED_SHORT_NEGATIVE : 0) |
				 decimal->scale << STORED_SHORT_SCALE_SHIFT | (weight & STORED_SHORT_WEIGHT_MASK);
	else
	{
		*out++ = (decimal->negative ? STORED_LONG_NEGATIVE : 0) | decimal->scale;
		*out++ = (uint16) weight;
	}
	for (const char *at = decimal->digits.at; at < decimal->digits.end; at++)
	{
		if (*at == '.')
			continue;
		group += (*at - '0') * tens[place];
		if (place-- == 0 || at + 1 == decimal->digits.end)
		{
			*out++ = group;
			group = 0;
			place = STORED_DIGITS - 1;
		}
	}
	return result;
}

bool
spanner_parse_numeric(Wire text, bool fixed, Datum *result)
{
	int max_whole_digits =
		fixed ? SPANNER_NUMERIC_PRECISION - SPANNER_NUMERIC_SCALE : STORED_MAX_WHOLE_DIGITS;
	Decimal decimal;

	if (wire_equals(text, "NaN"))
	{
		*allocate_numeric(1, result) = STORED_NAN;
		return true;
	}
	if (!read_decimal(text, &decimal))
		return false;
	if (fixed)
		decimal.scale = SPANNER_NUMERIC_SCALE;
	if (decimal.high >= max_whole_digits || decimal.low < -decimal.scale ||
		decimal.scale > STORED_MAX_SCALE)
		return false;
	*result = store_decimal(&decimal);
	return true;
}
