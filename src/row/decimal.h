/*
 * decimal.h
 *		The digits of a numeric, read where they are stored.
 */
#ifndef RIVET_DECIMAL_H
#define RIVET_DECIMAL_H

#include "row/digits.h"

/* A finite number in base 10,000, with no zero group at either end. */
typedef struct Decimal
{
	const char *groups; /* of int16, not aligned */
	int ngroups;
	int weight; /* the first group's power of 10,000 */
	int scale;	/* the decimals that PostgreSQL would show */
	bool negative;
} Decimal;

/* Returns false for NaN and the infinities.  The result points into the datum. */
extern bool decimal_from_numeric(Datum numeric, Decimal *decimal);

/* The digits that the value needs before the point, and after it. */
extern int decimal_integer_digits(const Decimal *decimal);
extern int decimal_needed_scale(const Decimal *decimal);

/* Replaces it with a copy that has this scale, if it fits both limits and is of the usual form. */
extern bool decimal_rescale(Datum *numeric, int integer_digits, int scale);

/* The value times 10^scale, which must be whole and fit.  Up to 32 bytes, the highest first. */
extern int64 decimal_to_int64(const Decimal *decimal, int scale);
extern void decimal_to_bytes(const Decimal *decimal, int scale, char *out, int width);

/* Prints `scale` decimals and no exponent, given decimal_room() bytes.  Returns the end. */
extern char *decimal_print(char *out, const Decimal *decimal);

static inline int
decimal_room(const Decimal *decimal)
{
	return 4 * Max(decimal->weight, 0) + decimal->scale + DIGITS_ROOM;
}

#endif
