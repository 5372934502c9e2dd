/*
 * datum.h
 *		PostgreSQL's types, reduced to the few forms in which their values are read.
 */
#ifndef RIVET_DATUM_H
#define RIVET_DATUM_H

#include "access/tupdesc.h"
#include "fmgr.h"
#include "utils/array.h"

#include "base/compat.h"

typedef enum DatumForm
{
	DATUM_OTHER, /* known only by its text */
	DATUM_BOOL,
	DATUM_INT2,
	DATUM_INT4,
	DATUM_INT8,
	DATUM_OID,
	DATUM_FLOAT4,
	DATUM_FLOAT8,
	DATUM_NUMERIC,
	DATUM_MONEY,
	DATUM_TEXT,
	DATUM_UTF8, /* a bytea that holds a remote source's string, as it came */
	DATUM_BYTEA,
	DATUM_UUID,
	DATUM_DATE,
	DATUM_TIME,
	DATUM_TIMESTAMP,
	DATUM_TIMESTAMPTZ,
	DATUM_INTERVAL,
	DATUM_JSON,
	DATUM_JSONB,
	DATUM_ARRAY,
	DATUM_COMPOSITE,
} DatumForm;

typedef struct DatumType
{
	DatumForm form;
	Oid typid; /* never a domain */
	int32 typmod;
	int16 length;
	bool by_value;
	char align;
	FmgrInfo *output;

	List *members;		 /* of DatumType: an array's element, or a composite's live attributes */
	TupleDesc tuple;	 /* of a composite */
	const char *name;	 /* of an attribute */
	int attribute_index; /* likewise */
} DatumType;

/* Bytes that are not terminated. */
typedef struct Span
{
	const char *data;
	int length;
} Span;

/* An array's elements, or a composite's attributes by their attribute_index. */
typedef struct DatumItems
{
	Datum *values;
	bool *isnull;
	int count;
} DatumItems;

extern DatumType *datum_type(Oid typid, int32 typmod);

static inline Span
datum_bytes(Datum datum)
{
	const struct varlena *stored = (struct varlena *) DatumGetPointer(datum);

	if (unlikely(VARATT_IS_EXTERNAL(stored) || VARATT_IS_COMPRESSED(stored)))
		stored = PG_DETOAST_DATUM_PACKED(datum);
	return (Span){VARDATA_ANY(stored), (int) VARSIZE_ANY_EXHDR(stored)};
}

/* Whether datum_bytes() is under VARATT_SHORT_MAX long, and needs no copy. */
static inline bool
datum_is_short(Datum datum)
{
	return VARATT_IS_SHORT(DatumGetPointer(datum)) && !VARATT_IS_EXTERNAL(DatumGetPointer(datum));
}

/*
 * The value's text in the server's encoding, whoever runs the job: times are in UTC, and money is a
 * plain number.
 */
extern Span datum_text(const DatumType *type, Datum datum);

#define UUID_TEXT_LENGTH 36

/* Writes no terminator, and returns the end. */
extern char *datum_print_uuid(char *out, Datum datum);

/* A value of one of the integer forms. */
extern int64 datum_integer(const DatumType *type, Datum datum);

extern DatumItems datum_elements(const DatumType *type, ArrayType *array);
extern DatumItems datum_attributes(const DatumType *type, Datum datum);
extern bool datum_array_starts_at_one(const ArrayType *array);

/* Converts text from the server's encoding.  Returns false if it has no form in UTF-8. */
extern bool datum_text_to_utf8(Span *text);

/* Unlike PostgreSQL's own check, allows NUL. */
extern bool datum_is_utf8(Span text);

#endif
