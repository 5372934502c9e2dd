/*
 * proto_field.h
 *		How each column and attribute goes on the wire: what descriptor, encoder and reader share.
 */
#ifndef RIVET_PROTO_FIELD_H
#define RIVET_PROTO_FIELD_H

#include "format/proto_row.h"
#include "format/row_limit.h"

/* BigQuery's bit fields, from the lowest. */
#define PACKED_MICROS_BITS 20
#define PACKED_SECOND_BITS 6
#define PACKED_MINUTE_BITS 6
#define PACKED_HOUR_BITS 5
#define PACKED_DAY_BITS 5
#define PACKED_MONTH_BITS 4

typedef enum ProtoForm
{
	/* Of bounded size. */
	PROTO_FORM_BOOL,
	PROTO_FORM_INTEGER, /* or microseconds */
	PROTO_FORM_DAYS,
	PROTO_FORM_PACKED_TIME,
	PROTO_FORM_PACKED_DATETIME,
	PROTO_FORM_FLOAT,
	PROTO_FORM_DOUBLE,
	PROTO_FORM_DECIMAL,

	PROTO_FORM_BYTES, /* or a string */
	PROTO_FORM_LIST,
	PROTO_FORM_MESSAGE,
} ProtoForm;

typedef struct ProtoField
{
	const ValuePlan *plan;
	ProtoForm form;
	ValueShortcut shortcut; /* the plan's, if it leads straight to the form */
	bool takes_null;
	int number; /* a list's element has the list's */
	char tag[sizeof(uint64)];
	int tag_size;
	int nmembers;
	struct ProtoField *members;
} ProtoField;

struct ProtoEncoder
{
	RowLimit limit;
	ProtoField row;	 /* its members are the columns, in the schema's order */
	int row_room;	 /* for all but long strings, lists and messages */
	int length_size; /* of the last row's length, which the next one's will probably share */
};

/* The row, as field `number` of some message. */
extern ProtoField proto_row_field(const RowPlan *plan, const ProtoDialect *dialect, int number);

#endif
