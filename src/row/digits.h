/*
 * digits.h
 *		Printing numbers, several times faster than PostgreSQL does.
 *
 * Each function writes at `out` and returns the end of its text.  It writes no terminator, and may
 * scribble on any of the first DIGITS_ROOM bytes.
 */
#ifndef RIVET_DIGITS_H
#define RIVET_DIGITS_H

#include "port/pg_bitutils.h"
#include "port/pg_bswap.h"

#define DIGITS_ROOM 64
#define DIGITS_ZEROS UINT64CONST(0x3030303030303030)

/* The eight digits of a value below 10^8, as bytes from 0 to 9, with the first one lowest. */
static inline uint64
digits_spread(uint32 value)
{
	/* Each step splits every lane in two: adding q * (2^n - d) moves the quotient q up n bits. */
	uint64 fours = value + (uint64) (value / 10000) * ((UINT64CONST(1) << 32) - 10000);
	uint64 pairs =
		fours + ((fours * 10486 >> 20) & UINT64CONST(0x0000007F0000007F)) * (65536 - 100);

	return pg_bswap64(pairs + ((pairs * 103 >> 10) & UINT64CONST(0x000F000F000F000F)) * (256 - 10));
}

/* Stores eight characters, the lowest byte first. */
static inline void
digits_store(char *out, uint64 characters)
{
#ifdef WORDS_BIGENDIAN
	characters = pg_bswap64(characters);
#endif
	memcpy(out, &characters, sizeof(characters));
}

/* Exactly `width` digits, from 1 to 8, of a value that has no more. */
static inline char *
digits_padded(char *out, uint32 value, int width)
{
	digits_store(out, (digits_spread(value) | DIGITS_ZEROS) >> (8 * (8 - width)));
	return out + width;
}

/* A value below 10^8. */
static inline char *
digits_short(char *out, uint32 value)
{
	uint64 digits = digits_spread(value);
	int zeros = pg_rightmost_one_pos64(digits | UINT64CONST(1) << 56) / 8;

	digits_store(out, (digits | DIGITS_ZEROS) >> (8 * zeros));
	return out + 8 - zeros;
}

extern char *digits_long(char *out, int64 value);

static inline char *
digits_integer(char *out, int64 value)
{
	return (uint64) value < 100000000 ? digits_short(out, (uint32) value) : digits_long(out, value);
}

/* The shortest text that reads back as the value: a JSON number, NaN, Infinity or -Infinity. */
extern char *digits_double(char *out, double value);

/*
 * Reads a terminated decimal number.  Returns false unless the double prints as the same number, so
 * that 0.1 passes and 0.10000000000000000001 does not.
 */
extern bool digits_fit_double(const char *number, double *value);

#endif
