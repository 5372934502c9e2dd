/*
 * convert.h
 *		Converting a value to another type or type modifier, exactly or not at all.
 */
#ifndef RIVET_POSTGRES_CONVERT_H
#define RIVET_POSTGRES_CONVERT_H

#include "row/row.h"

typedef struct Conversion Conversion;

/* Returns NULL if values can be stored as they are.  Raises an error if none could convert. */
extern Conversion *conversion_plan(const RowColumn *from, const RowColumn *to);

/* Converts in place the value that came from the row's `column`, or else rejects it. */
extern void conversion_apply(Conversion *conversion, const RowSchema *schema, const Row *row,
							 int column, Datum *value, bool *isnull);

#endif
