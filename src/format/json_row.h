/*
 * json_row.h
 *		Rows as JSON objects, in as few bytes as keep every value exact.
 *
 * Decimals, times and integers beyond 2^53 are strings, and bytes are in base64.  A row holds no
 * line break.  A NULL is left out, unless that would bring in the column's default.
 */
#ifndef RIVET_JSON_ROW_H
#define RIVET_JSON_ROW_H

#include "lib/stringinfo.h"

#include "row/plan.h"

typedef struct JsonEncoder JsonEncoder;

typedef enum JsonDocuments
{
	JSON_DOCUMENTS_QUOTED, /* a JSON value goes as a string that holds its text */
	JSON_DOCUMENTS_BARE,
} JsonDocuments;

/* A row that takes more than `max_size` bytes is refused, for the value of its widest column. */
extern JsonEncoder *json_encoder_create(const RowPlan *plan, int max_size, JsonDocuments documents);

/* Appends one object, without a terminator.  Allocates in the current memory context. */
/* Returns false, having appended nothing, if the row is rejected. */
extern bool json_encode_row(const JsonEncoder *encoder, const Row *row, StringInfo out);

#endif
