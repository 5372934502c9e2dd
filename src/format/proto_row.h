/*
 * proto_row.h
 *		Rows as protobuf records, and the descriptor that explains them.
 *
 * Records follow proto2: a zero is written, a NULL is left out, and lists are not packed.  The
 * descriptor has only the source's columns, so a service that gives its defaults to the other
 * columns must read a field that a record lacks as NULL.
 *
 * A date is an int32 of days since 1970, an instant an int64 of microseconds, a decimal its text,
 * and a number with `narrow_bits` an int32 or a float.  A field's number is its type's `position`,
 * or else its place in the table or struct, from 1.  The type system must not claim
 *`has_list_nulls`.
 */
#ifndef RIVET_PROTO_ROW_H
#define RIVET_PROTO_ROW_H

#include "lib/stringinfo.h"

#include "row/plan.h"

/* What the services disagree on. */
typedef struct ProtoDialect
{
	/* TIME and DATETIME are BigQuery's bit fields, not counts of microseconds. */
	bool packs_civil_times;

	/* A required column is a required field, not an optional one. */
	bool labels_required;

	/* A name that is no identifier goes in BigQuery's option column_name, of a made-up field. */
	bool has_column_name_option;
} ProtoDialect;

typedef struct ProtoEncoder ProtoEncoder;

/* A serialized google.protobuf.DescriptorProto that holds every message type that it uses. */
extern Span proto_descriptor(const RowPlan *plan, const ProtoDialect *dialect);

/*
 * Each record goes as field `number` of the caller's message.  One that takes more than `max_size`
 * bytes, with its tag and length, is refused for the value of its widest column.
 */
extern ProtoEncoder *proto_encoder_create(const RowPlan *plan, const ProtoDialect *dialect,
										  int number, int max_size);

/*
 * Appends the tag, the length and the record; or nothing, and returns false, if the row is
 * rejected. Allocates in the current memory context.
 */
extern bool proto_encode_row(ProtoEncoder *encoder, const Row *row, StringInfo out);

/* Takes the first row, with its tag and length, off `rows`, which proto_encode_row() wrote. */
extern Span proto_next_row(Span *rows);

/* As row_describe(), of the first row in `rows`.  `row_number` names one that has no key. */
extern char *proto_describe_row(const ProtoEncoder *encoder, Span rows, int64 row_number);

/* As show_row(), of the same. */
extern char *proto_show_row(const ProtoEncoder *encoder, Span rows, const char *culprit);

#endif
