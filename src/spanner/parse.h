/*
 * parse.h
 *		The texts in which Spanner sends its scalar values.  Each function returns false if the text
 *		is not of its form, and needs no zero byte at the end.
 */
#ifndef RIVET_SPANNER_PARSE_H
#define RIVET_SPANNER_PARSE_H

#include "datatype/timestamp.h"
#include "utils/date.h"
#include "utils/uuid.h"

#include "spanner/wire.h"

/* GoogleSQL's NUMERIC. */
#define SPANNER_NUMERIC_PRECISION 38
#define SPANNER_NUMERIC_SCALE 9

extern bool spanner_parse_int64(Wire text, int64 *result);

/* Takes a number, or the name of one that is not finite. */
extern bool spanner_parse_float(const SpannerValue *value, double *result);

extern bool spanner_parse_date(Wire text, DateADT *result);

/* Both cut to microseconds, and set *nanos to what was cut. */
extern bool spanner_parse_timestamp(Wire text, TimestampTz *result, int *nanos);
extern bool spanner_parse_interval(Wire text, Interval *result, int *nanos);

extern bool spanner_parse_uuid(Wire text, pg_uuid_t *result);

/* Gives a numeric: of GoogleSQL's precision and scale if `fixed`, else with the text's own scale.
 */
extern bool spanner_parse_numeric(Wire text, bool fixed, Datum *result);

#endif
