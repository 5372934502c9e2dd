/*
 * decimal.c
 *		The digits of a numeric, read where they are stored.
 *
 * The layout is private to PostgreSQL's numeric.c, but it is the format on disk, which pg_upgrade
 * keeps from changing.
 */
#include "postgres.h"

#include "fmgr.h"
#include "port/pg_bswap.h"

#include "base/compat.h"
#include "row/decimal.h"

#define FORM_MASK 0xC000
#define FORM_NEGATIVE 0x4000
#define FORM_SHORT 0x8000
#define FORM_SPECIAL 0xC000
#define LONG_SCALE_MASK 0x3FFF
#define SHORT_NEGATIVE 0x2000
#define SHORT_SCALE_MASK 0x1F80
#define SHORT_SCALE_SHIFT 7
#define SHORT_WEIGHT_SIGN 0x0040
#define SHORT_WEIGHT_MASK 0x003F

#define MAX_LIMBS 8

static const uint32 powers_of_ten[] = {1,	   10,		100,	  1000,		10000,
									   100000, 1000000, 10000000, 100000000};

static inline int
read_int16(const char *data, int index)
{
	int16 value;

	memcpy(&value, data + sizeof(int16) * index, sizeof(int16));
	return value;
}

static inline int
group_at(const Decimal *decimal, int index)
{
	return index >= 0 && index < decimal->ngroups ? read_int16(decimal->groups, index) : 0;
}

bool
decimal_from_numeric(Datum numeric, Decimal *decimal)
{
	const struct varlena *stored = PG_DETOAST_DATUM_PACKED(numeric);
	const char *data = VARDATA_ANY(stored);
	int header = read_int16(data, 0) & 0xFFFF;
	int header_words = 1;

	if ((header & FORM_MASK) == FORM_SPECIAL)
		return false;
	if ((header & FORM_MASK) == FORM_SHORT)
	{
		decimal->negative = (header & SHORT_NEGATIVE) != 0;
		decimal->scale = (header & SHORT_SCALE_MASK) >> SHORT_SCALE_SHIFT;
		decimal->weight = (header & SHORT_WEIGHT_MASK) - (header & SHORT_WEIGHT_SIGN);
	}
	else
	{
		decimal->negative = (header & FORM_MASK) == FORM_NEGATIVE;
		decimal->scale = header & LONG_SCALE_MASK;
		decimal->weight = read_int16(data, header_words++);
	}
	decimal->groups = data + sizeof(int16) * header_words;
	decimal->ngroups = (int) (VARSIZE_ANY_EXHDR(stored) / sizeof(int16)) - header_words;
	return true;
}

int
decimal_integer_digits(const Decimal *decimal)
{
	int first = group_at(decimal, 0);

	if (decimal->ngroups == 0 || decimal->weight < 0)
		return 0;
	return 4 * decimal->weight + 1 + (first >= 10) + (first >= 100) + (first >= 1000);
}

int
decimal_needed_scale(const Decimal *decimal)
{
	int last = group_at(decimal, decimal->ngroups - 1);
	int groups = decimal->ngroups - 1 - decimal->weight;

	if (decimal->ngroups == 0 || groups <= 0)
		return 0;
	return 4 * groups - (last % 10 == 0) - (last % 100 == 0) - (last % 1000 == 0);
}

bool
decimal_rescale(Datum *numeric, int integer_digits, int scale)
{
	const struct varlena *stored = PG_DETOAST_DATUM_PACKED(*numeric);
	size_t size = VARSIZE_ANY_EXHDR(stored);
	int header = read_int16(VARDATA_ANY(stored), 0);
	struct varlena *copy;
	Decimal decimal;

	if ((header & FORM_MASK) != FORM_SHORT || scale > SHORT_SCALE_MASK >> SHORT_SCALE_SHIFT ||
		!decimal_from_numeric(PointerGetDatum(stored), &decimal) ||
		decimal_integer_digits(&decimal) > integer_digits || decimal_needed_scale(&decimal) > scale)
		return false;

	copy = palloc(VARHDRSZ + size);
	SET_VARSIZE(copy, VARHDRSZ + size);
	memcpy(VARDATA(copy), VARDATA_ANY(stored), size);
	*(uint16 *) VARDATA(copy) = (header & ~SHORT_SCALE_MASK) | scale << SHORT_SCALE_SHIFT;
	*numeric = PointerGetDatum(copy);
	return true;
}

/* The first `digits` of a group's four. */
static inline uint32
leading_digits(const Decimal *decimal, int index, int digits)
{
	return group_at(decimal, index) * powers_of_ten[digits] / 10000;
}

int64
decimal_to_int64(const Decimal *decimal, int scale)
{
	int whole_groups = decimal->weight + 1 + scale / 4;
	int64 value = 0;

	for (int i = 0; i < whole_groups; i++)
		value = value * 10000 + group_at(decimal, i);
	value = value * powers_of_ten[scale % 4] + leading_digits(decimal, whole_groups, scale % 4);
	return decimal->negative ? -value : value;
}

/* Returns the number of limbs, the lowest first, that are in use afterwards. */
static inline int
multiply_add(uint32 *limbs, int count, uint32 factor, uint64 carry)
{
	for (int i = 0; i < count; i++)
	{
		carry += (uint64) limbs[i] * factor;
		limbs[i] = (uint32) carry;
		carry >>= 32;
	}
	if (carry != 0)
		limbs[count++] = (uint32) carry;
	return count;
}

void
decimal_to_bytes(const Decimal *decimal, int scale, char *out, int width)
{
	int digits = 4 * (decimal->weight + 1) + scale;
	uint32 limbs[MAX_LIMBS] = {0};
	uint32 bytes[MAX_LIMBS];
	uint32 flip = decimal->negative ? PG_UINT32_MAX : 0;
	uint64 carry = decimal->negative;
	int count = 0;

	Assert(width <= (int) sizeof(bytes));
	for (int group = 0; digits > 0; group += 2, digits -= 8)
	{
		int taken = Min(digits, 8);
		uint64 pair = group_at(decimal, group) * 10000 + group_at(decimal, group + 1);

		if (taken < 8)
			pair = pair * powers_of_ten[taken] / powers_of_ten[8];
		count = multiply_add(limbs, count, powers_of_ten[taken], pair);
	}
	for (int i = 0; i < MAX_LIMBS; i++)
	{
		carry += limbs[i] ^ flip;
		bytes[MAX_LIMBS - 1 - i] = pg_hton32((uint32) carry);
		carry >>= 32;
	}
	memcpy(out, (char *) bytes + sizeof(bytes) - width, width);
}

/* A group's four characters, for digits_store().  Half the work of digits_spread(). */
static inline uint32
group_digits(uint32 group)
{
	uint32 pairs = group + (group * 5243 >> 19) * (65536 - 100);

	return pg_bswap32(pairs + ((pairs * 103 >> 10) & 0x000F000F) * (256 - 10)) |
		   (uint32) DIGITS_ZEROS;
}

char *
decimal_print(char *out, const Decimal *decimal)
{
	const Decimal copy = *decimal; /* which the stores to `out` cannot then alias */
	int first = copy.weight < 0 ? 0 : group_at(&copy, 0);
	int zeros = (first < 10) + (first < 100) + (first < 1000);
	int index = copy.weight + 1;

	*out = '-';
	out += copy.negative;
	digits_store(out, group_digits(first) >> 8 * zeros);
	out += 4 - zeros;
	for (int i = 1; i <= copy.weight; i++, out += 4)
		digits_store(out, group_digits(group_at(&copy, i)));
	if (copy.scale == 0)
		return out;

	*out++ = '.';
	for (int done = 0; done < copy.scale; done += 4)
		digits_store(out + done, group_digits(group_at(&copy, index++)));
	return out + copy.scale;
}
