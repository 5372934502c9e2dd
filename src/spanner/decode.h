/*
 * decode.h
 *		From Spanner's values to datums.
 */
#ifndef RIVET_SPANNER_DECODE_H
#define RIVET_SPANNER_DECODE_H

#include "row/row.h"
#include "spanner/type.h"

typedef struct Decoder Decoder;

typedef struct Decoded
{
	Datum datum;
	int cut;   /* the caller's count of timestamps that lost nanoseconds */
	int nanos; /* what the last timestamp lost */
} Decoded;

/*
 * Decodes a value other than NULL, in the current memory context.  Returns NULL, or why the value
 * cannot arrive exactly.
 */
typedef const ValueFault *(*DecodeFunction)(const Decoder *decoder, const SpannerValue *value,
											Decoded *out);

struct Decoder
{
	DecodeFunction decode;

	/* Private. */
	const SpannerType *type;
	Oid typid;
	int16 typlen;
	bool typbyval;
	char typalign;
	Oid conversion; /* from UTF-8, if the server's encoding needs one */
	const Decoder *element;
};

/* The value is not of its column's type: a fault of the reply, not of the data. */
extern const ValueFault spanner_malformed_value;

/* Describes a column of this type, with its other types.  Raises an error for an unknown type. */
extern RowColumn *spanner_describe_column(RowSchema *schema, int index, const char *name,
										  const SpannerType *type);

/* `typid` is the column's own type, or one of its other types. */
extern const Decoder *spanner_decoder(const SpannerType *type, Oid typid);

#endif
