/*
 * parquet_rle.h
 *		Parquet's hybrid of runs and packed bits, for levels and dictionary indexes.
 */
#ifndef RIVET_PARQUET_RLE_H
#define RIVET_PARQUET_RLE_H

/* The bits that numbers up to `greatest` need. */
extern int parquet_bit_width(uint32 greatest);

/* The room that each function below needs.  They return the end of what they wrote. */
extern Size parquet_rle_room(Size count, int bit_width);

extern char *parquet_rle_levels(char *out, const uint8 *levels, Size count, int bit_width);
extern char *parquet_rle_indexes(char *out, const uint32 *indexes, Size count, int bit_width);

/* Only packs, as PLAIN does. */
extern char *parquet_pack_booleans(char *out, const uint8 *booleans, Size count);

#endif
