/*
 * digits.c
 *		Printing numbers.
 *
 * A double is c * 2^-e, with c of 53 bits.  Scale it by the power of ten that puts the gap between
 * neighbouring doubles in [1, 10).  The numbers that read back as it then include at most one
 * multiple of ten, which is the shortest; failing that, the nearest integer is.  This is the idea
 *of Giulietti's Schubfach.  For magnitudes from 2^-32 to 2^53 the scaled gap is exact in 64 bits,
 *so one multiplication decides.  All other values go to PostgreSQL's printer.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "common/shortest_dec.h"

#include "row/digits.h"

#define EIGHT_DIGITS 100000000

#define MANTISSA_BITS 52
#define INTEGER_EXPONENT 1075 /* the biased exponent at which e is 0 */
#define MAX_SHIFT 84		  /* the greatest e whose scaled gap, and half of it, are exact */
#define FRACTION_BITS 60
#define FIXED_ONE (UINT64CONST(1) << FRACTION_BITS)

typedef struct Scaling
{
	uint64 gap; /* 2^-e * 10^decimals, in fixed point */
	int decimals;
} Scaling;

static Scaling scalings[MAX_SHIFT + 1];

char *
digits_long(char *out, int64 value)
{
	uint64 magnitude = value < 0 ? -(uint64) value : (uint64) value;

	*out = '-';
	out += value < 0;
	if (magnitude < EIGHT_DIGITS)
		return digits_short(out, (uint32) magnitude);
	out = digits_integer(out, (int64) (magnitude / EIGHT_DIGITS));
	return digits_padded(out, magnitude % EIGHT_DIGITS, 8);
}

static pg_noinline char *
print_unusual_double(char *out, double value)
{
	/* As an integer, "-0" would lose its sign to a JSON parser. */
	if (value == 0 && signbit(value))
		return stpcpy(out, "-0.0");
	return out + double_to_shortest_decimal_bufn(value, out);
}

static pg_noinline void
compute_scalings(void)
{
	Scaling scaling = {FIXED_ONE, 0};

	for (int shift = 0; shift <= MAX_SHIFT; shift++)
	{
		scalings[shift] = scaling;
		scaling.gap /= 2;
		if (scaling.gap < FIXED_ONE)
			scaling = (Scaling){scaling.gap * 10, scaling.decimals + 1};
	}
}

/* The value's 16 or 17 digits.  Has no branches, since they would be taken at random. */
static inline uint64
shortest_digits(uint64 mantissa, uint64 gap)
{
	uint128 scaled = (uint128) mantissa * gap;
	uint64 whole = (uint64) (scaled >> FRACTION_BITS);
	uint64 fraction = (uint64) scaled & (FIXED_ONE - 1);
	uint64 last = whole % 10;
	uint64 past_ten = last << FRACTION_BITS | fraction;
	uint64 down = past_ten < gap / 2;
	uint64 up = 10 * FIXED_ONE - past_ten < gap / 2;
	uint64 nearest = whole + (fraction + (whole & 1) > FIXED_ONE / 2);
	uint64 ten = whole - last + 10 * up;

	return nearest ^ ((nearest ^ ten) & -(down | up));
}

static inline void
store_sixteen(char *out, uint128 characters)
{
	digits_store(out, (uint64) characters);
	digits_store(out + 8, (uint64) (characters >> 64));
}

/* Prints digits / 10^decimals, without trailing zeros after the point. */
static inline char *
print_scaled(char *out, uint64 digits, int decimals)
{
	uint32 upper = (uint32) (digits / EIGHT_DIGITS);
	uint32 first = upper / EIGHT_DIGITS;
	uint64 high = digits_spread(upper - first * EIGHT_DIGITS);
	uint64 low = digits_spread(digits % EIGHT_DIGITS);
	uint128 rest = (uint128) (low | DIGITS_ZEROS) << 64 | (high | DIGITS_ZEROS);
	int extra = first != 0;
	int point = 16 + extra - decimals;
	int length = extra + (low != 0	  ? 9 + pg_leftmost_one_pos64(low) / 8
						  : high != 0 ? 1 + pg_leftmost_one_pos64(high) / 8
									  : 0);

	if (point <= 0)
	{
		store_sixteen(out, (uint128) DIGITS_ZEROS << 64 | DIGITS_ZEROS);
		out[1] = '.';
		out += 2 - point;
	}
	*out = (char) ('0' + first);
	store_sixteen(out + extra, rest);
	if (point <= 0)
		return out + length;
	if (length <= point)
		return out + point;
	out[point] = '.';
	store_sixteen(out + point + 1, rest >> (8 * (point - extra)));
	return out + length + 1;
}

char *
digits_double(char *out, double value)
{
	uint64 bits;
	uint64 mantissa;
	uint64 shift;

	memcpy(&bits, &value, sizeof(bits));
	mantissa = bits & ((UINT64CONST(1) << MANTISSA_BITS) - 1);
	shift = INTEGER_EXPONENT - (bits >> MANTISSA_BITS & 0x7FF);

	/* The gap below a power of two is only half as wide. */
	if (unlikely(shift > MAX_SHIFT || mantissa == 0))
		return print_unusual_double(out, value);
	if (unlikely(scalings[shift].gap == 0))
		compute_scalings();

	*out = '-';
	mantissa |= UINT64CONST(1) << MANTISSA_BITS;
	return print_scaled(out + (bits >> 63), shortest_digits(mantissa, scalings[shift].gap),
						scalings[shift].decimals);
}

/* Stores the digits between the outermost nonzero ones.  Returns -1 if no double has so many. */
static int
significant_digits(const char *number, char digits[DBL_DECIMAL_DIG])
{
	int seen = 0;
	int count = 0;

	for (const char *c = number; *c != '\0' && *c != 'e' && *c != 'E'; c++)
	{
		if (*c < '0' || *c > '9' || (*c == '0' && seen == 0))
			continue;
		if (seen < DBL_DECIMAL_DIG)
			digits[seen++] = *c;
		else if (*c != '0')
			return -1;
		if (*c != '0')
			count = seen;
	}
	return count;
}

bool
digits_fit_double(const char *number, double *value)
{
	char given[DBL_DECIMAL_DIG];
	char kept[DBL_DECIMAL_DIG];
	char printed[DIGITS_ROOM];
	int count = significant_digits(number, given);

	*value = strtod(number, NULL);
	if (count <= 0)
		return count == 0;
	if (count <= DBL_DIG && isnormal(*value))
		return true;
	*digits_double(printed, *value) = '\0';
	return significant_digits(printed, kept) == count && memcmp(given, kept, count) == 0;
}
