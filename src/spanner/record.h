/*
 * record.h
 *		Reading the JSON of a change stream's records in place.
 *
 * PostgreSQL's parser will not do: it refuses \u0000 and characters that the database's encoding
 * lacks, which a sink may want as bytes.  Each Wire here is the text of one value, and an absent
 * one is empty.
 */
#ifndef RIVET_SPANNER_RECORD_H
#define RIVET_SPANNER_RECORD_H

#include "datatype/timestamp.h"

#include "spanner/type.h"

/* What an array or object holds, for the next two.  A null or absent one holds nothing. */
extern Wire record_contents(Wire json);
extern bool record_next_element(Wire *contents, Wire *element);
extern bool record_next_member(Wire *contents, Wire *name, Wire *value);

extern Wire record_member(Wire object, const char *name);

/* A string's bytes, or the text of any other value. */
extern Wire record_text(Wire json);

extern TimestampTz record_time(Wire json);

/* A column's value, in the form in which a query would have given it. */
extern SpannerValue record_value(Wire json, const SpannerType *type);

/*
 * JSON has no NaN or infinity, and Google's emulator records them as null, and a timestamp without
 * its fraction.  These say whether a value may have lost that much, and whether it may be `exact`.
 */
extern bool record_is_doubtful(const SpannerValue *recorded, const SpannerType *type);
extern bool record_stands_for(const SpannerValue *recorded, const SpannerValue *exact,
							  const SpannerType *type);

#endif
